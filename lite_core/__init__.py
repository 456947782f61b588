from lite_core.errors import *  # noqa: F403
