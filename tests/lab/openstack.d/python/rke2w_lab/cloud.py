"""A thin REST client over the service catalog, for the seed, the check and the tests."""

import time
from collections.abc import Callable
from typing import Any, Self, TypeAlias, TypeVar

import requests
import yaml

Json: TypeAlias = Any
T = TypeVar("T")

MICROVERSIONS = {"compute": "compute 2.79", "volumev3": "volume 3.60"}
PREFIXES = {"network": "/v2.0", "image": "/v2", "load-balancer": "/v2/lbaas"}


class ApiError(Exception):
    def __init__(self, response: requests.Response) -> None:
        request = response.request
        super().__init__(f"{request.method} {request.url}: {response.status_code} {response.text}")
        self.status = response.status_code


class Service:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self.url = url
        self.http = requests.Session()
        self.http.headers.update(headers)

    def request(self, method: str, path: str, **kwargs: Any) -> requests.Response:
        response = self.http.request(method, self.url + path, timeout=180, **kwargs)
        if not response.ok:
            raise ApiError(response)
        return response

    def call(self, method: str, path: str, body: Json = None) -> Json:
        response = self.request(method, path, json=body)
        is_json = response.content and "json" in response.headers.get("Content-Type", "")
        return response.json() if is_json else None

    def get(self, path: str) -> Json:
        return self.call("GET", path)

    def post(self, path: str, body: Json) -> Json:
        return self.call("POST", path, body)

    def put(self, path: str, body: Json = None) -> Json:
        return self.call("PUT", path, body)

    def delete(self, path: str) -> Json:
        return self.call("DELETE", path)

    def create(self, path: str, kind: str, /, **fields: Json) -> Json:
        return self.post(path, {kind: fields})[kind]

    def gone(self, path: str) -> bool:
        try:
            self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return True
        return False


class Cloud:
    def __init__(self, auth_url: str, auth: Json) -> None:
        self.auth_url = auth_url
        response = Service(auth_url, {}).request("POST", "/auth/tokens", json={"auth": auth})
        self.token = response.json()["token"]
        self.token_id = response.headers["X-Subject-Token"]
        self.user_id = self.token["user"]["id"]
        self.project_id = self.token["project"]["id"]

    @classmethod
    def log_in(cls, clouds_file: str, account: str) -> Self:
        with open(clouds_file) as file:
            auth = yaml.safe_load(file)["clouds"][f"lab-{account}"]["auth"]
        domain = {"id": "default"}
        user = {"name": auth["username"], "password": auth["password"], "domain": domain}
        identity = {"methods": ["password"], "password": {"user": user}}
        scope = {"project": {"name": auth["project_name"], "domain": domain}}
        return cls(auth["auth_url"], {"identity": identity, "scope": scope})

    def service(self, kind: str) -> Service:
        entry = next(entry for entry in self.token["catalog"] if entry["type"] == kind)
        url = next(each["url"] for each in entry["endpoints"] if each["interface"] == "public")
        headers = {"X-Auth-Token": self.token_id, "Accept": "application/json"}
        if kind in MICROVERSIONS:
            headers["OpenStack-API-Version"] = MICROVERSIONS[kind]
        return Service(url + PREFIXES.get(kind, ""), headers)


def wait_for(what: str, condition: Callable[[], T], seconds: float = 180) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.5)
    return result
