"""Application factories for the APIs that gunicorn serves.

Policies are loaded up front: when threads race to load them, the first requests get a 403.
"""

import os
import sys
from typing import Any


def _configure(service: str, etc: str) -> None:
    # These services parse the command line, which holds gunicorn's options.
    del sys.argv[1:]
    os.environ[f"OS_{service}_CONFIG_DIR"] = etc


def keystone(etc: str) -> Any:
    _configure("KEYSTONE", etc)
    from keystone.server.wsgi import initialize_public_application

    application = initialize_public_application()
    from keystone.common.rbac_enforcer import RBACEnforcer

    enforcer = RBACEnforcer()
    enforcer.suppress_deprecation_warnings = True
    enforcer._enforcer.load_rules()
    return application


def placement(etc: str) -> Any:
    _configure("PLACEMENT", etc)
    from placement.wsgi import init_application

    return init_application()


def octavia(etc: str) -> Any:
    from octavia.api.app import setup_app
    from octavia.common import policy

    application = setup_app(argv=["octavia", "--config-file", f"{etc}/octavia.conf"])
    policy.get_enforcer().load_rules()
    _reload_the_vip_after_its_update()
    return application


def _reload_the_vip_after_its_update() -> None:
    """Octavia 14.0.0 keeps a stale VIP in its session until Python's garbage collector has run.

    A request that creates a load balancer with a listener and its allowed ranges, as the cloud
    controller's does, then finds no address, fails with status 500 and leaks the VIP's port.
    """
    from octavia.db.repositories import VipRepository

    update = VipRepository.update

    def update_and_expire(self: Any, session: Any, *args: Any, **columns: Any) -> None:
        update(self, session, *args, **columns)
        session.expire_all()

    VipRepository.update = update_and_expire
