"""Keeps etcd's members and the servers' Nodes in step."""

import time
from contextlib import suppress

from ..common import kube
from ..common.host import Json, log
from ..common.web import Client
from ..node import pods
from .etcd import Etcd, Member

NAME = "etcd.rke2.cattle.io/node-name"
ADDRESS = "etcd.rke2.cattle.io/node-address"
ROLE = "node-role.kubernetes.io/etcd"
FINALIZER = "wrangler.cattle.io/managed-etcd-controller"
# The stand-in polls where RKE2 watches, so the leader's server needs this time to notice.
RETIREMENT_SECONDS = 8


class Membership:
    def __init__(self, etcd: Etcd, api: Client) -> None:
        self.etcd = etcd
        self.api = api
        self.known: list[Member] = []

    def mark_own_node(self) -> None:
        path = f"{kube.NODES}/{self.etcd.config.node_name}"
        metadata = {
            "labels": {kube.CONTROL_PLANE: "true", ROLE: "true"},
            "annotations": {NAME: self.etcd.name, ADDRESS: self.etcd.config.node_ip},
            "finalizers": [FINALIZER],
        }
        self.api.call("PATCH", path, {"metadata": metadata})

    def step(self) -> None:
        try:
            self.known = self.etcd.members()
        except OSError:
            self.retire_if_removed()
            raise
        if not self.etcd.is_leader():
            return
        for member in self.known:
            if member.is_learner and member.name:
                self.etcd.call("cluster/member/promote", {"ID": member.id})
                log("info", f"Promoted learner {member.name}")
        for node in self.api.items(f"{kube.NODES}?labelSelector={ROLE}"):
            self.reconcile(node)

    def retire_if_removed(self) -> None:
        """A removed member's etcd has exited, so only its former peers can report the removal."""
        for peer in self.known:
            with suppress(OSError):
                if all(m.name != self.etcd.name for m in self.etcd.members(peer.client_url)):
                    log("info", "This member was removed: deleting the control plane's static pods")
                    pods.withdraw(*pods.OWN)
                    self.known = []
                return

    def retire_if_deleted(self) -> None:
        """Like RKE2, this does not check that the etcd member was removed, or can be."""
        node = self.api.find(f"{kube.NODES}/{self.etcd.config.node_name}")
        if not node or "deletionTimestamp" in node["metadata"]:
            log("info", "This server's Node was deleted: deleting the control plane's static pods")
            time.sleep(RETIREMENT_SECONDS)
            pods.withdraw(*pods.OWN)

    def reconcile(self, node: Json) -> None:
        metadata = node["metadata"]
        path = f"{kube.NODES}/{metadata['name']}"
        annotations = metadata.get("annotations", {})
        member = next((m for m in self.known if m.name == annotations.get(NAME)), None)
        if "deletionTimestamp" not in metadata or not {NAME, ADDRESS} <= annotations.keys():
            reason, message = self.standing(member)
            is_voter = reason == "MemberNotLearner"
            if patch := kube.condition_patch(node, "EtcdIsVoter", is_voter, reason, message):
                self.api.call("PATCH", f"{path}/status", patch)
            return
        if member:
            log("info", f"Removing name={member.name} from etcd")
            self.etcd.call("cluster/member/remove", {"ID": member.id})
        others = [finalizer for finalizer in metadata["finalizers"] if finalizer != FINALIZER]
        self.api.call("PATCH", path, {"metadata": {"finalizers": others}})

    def standing(self, member: Member | None) -> tuple[str, str]:
        if not member:
            return "NotAMember", "Node is not a member of the etcd cluster"
        if member.is_learner:
            return "MemberIsLearner", "Node has not been promoted to voting member"
        try:
            self.etcd.call("maintenance/status", url=member.client_url)
        except OSError:
            return "Unhealthy", "Node is unhealthy"
        return "MemberNotLearner", "Node is a voting member of the etcd cluster"
