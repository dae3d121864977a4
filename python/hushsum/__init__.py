"""Train one model together without showing anyone your updates.

`simulate` runs every party in this process, `Party` is one site of a real federation, and `Client` and
`Server` run on a transport of yours. The code is unaudited.
"""

from ._errors import AggregationError, InputError
from ._native import VERSION
from ._party import Party
from ._simulate import Result, plain, plan, simulate
from ._transport import Aggregation, Client, Server

__version__ = VERSION
__all__ = [
    "Aggregation",
    "AggregationError",
    "Client",
    "InputError",
    "Party",
    "Result",
    "Server",
    "plain",
    "plan",
    "simulate",
]
