"""Lite's logger. It has no handler, so until an application asks it shows only warnings."""

import logging

log = logging.getLogger("lite_core")
