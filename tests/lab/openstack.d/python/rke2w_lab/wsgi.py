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
    return application
