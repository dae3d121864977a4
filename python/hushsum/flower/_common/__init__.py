"""What the nodes and the server share."""

import logging

log = logging.getLogger("flwr")
