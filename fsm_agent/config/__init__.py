"""The configuration file."""

from fsm_agent.config.reader import find_config, read_config
from fsm_agent.config.record import Config

__all__ = ["Config", "find_config", "read_config"]
