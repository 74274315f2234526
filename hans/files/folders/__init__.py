"""A folder becomes a folder: weight files gain the suffix, the rest are copied, and a manifest lists all.

Only what readers need is imported here, since a base is such a reader and the writers need a base.
"""

from hans.files.folders.members import check_members, find_member, is_listed
from hans.files.folders.names import WEIGHT_SUFFIXES, is_litter, restored_name

__all__ = ["WEIGHT_SUFFIXES", "check_members", "find_member", "is_listed", "is_litter", "restored_name"]
