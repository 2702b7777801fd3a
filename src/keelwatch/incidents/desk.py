"""Moved to incidents.py."""

from keelwatch.incidents.forms import IncidentQuery
from keelwatch.incidents.incidents import Incidents as Desk
from keelwatch.incidents.rows import find_incident

__all__ = ["Desk", "IncidentQuery", "find_incident"]
