"""Lite's logger. It has no handler and logs nothing above INFO, so it is silent until an application asks."""

import logging

log = logging.getLogger("lite_core")
