"""`pytest --cudnn-compat`. It lies outside the package so that other pytest runs do not import that."""

import os
from typing import Any


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--cudnn-compat", action="store_true", help="run `import cudnn` and torch's cuDNN on cudnn_compat")


def pytest_load_initial_conftests(early_config: Any) -> None:
    if early_config.known_args_namespace.cudnn_compat:
        from cudnn_compat._alias import install, route_torch, with_alias

        install()
        route_torch()
        os.environ.update(with_alias(os.environ))  # for the processes that tests start
