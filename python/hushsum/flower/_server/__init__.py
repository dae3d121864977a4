"""What runs on the server. `strategy` and `workflow` fit Flower's two APIs to `rounds`, so start there."""

from .strategy import Strategy
from .workflow import Workflow

__all__ = ["Strategy", "Workflow"]
