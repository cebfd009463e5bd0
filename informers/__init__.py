"""Caches of API objects that follow the server by list and watch. `informer.py` states what they promise."""

from informers.errors import (
    AlreadyExists,
    ApiError,
    BadRequest,
    Conflict,
    Expired,
    Forbidden,
    Invalid,
    NotFound,
    ServerError,
    TooManyRequests,
    Unauthorized,
    Unreachable,
)
from informers.factory import CacheNotSynced, InformerFactory
from informers.informer import Informer, SharedInformer
from informers.listers import FakeLister, Lister
from informers.objects import MalformedObject, Manifest, Object, Resource, View, key_of
from informers.reflector import Tuning
from informers.selectors import InvalidSelector, Selector
from informers.source import ListWatch, Scope
from informers.store import Event

__all__ = [
    "AlreadyExists",
    "ApiError",
    "BadRequest",
    "CacheNotSynced",
    "Conflict",
    "Event",
    "Expired",
    "FakeLister",
    "Forbidden",
    "Informer",
    "InformerFactory",
    "Invalid",
    "InvalidSelector",
    "ListWatch",
    "Lister",
    "MalformedObject",
    "Manifest",
    "NotFound",
    "Object",
    "Resource",
    "Scope",
    "Selector",
    "ServerError",
    "SharedInformer",
    "TooManyRequests",
    "Tuning",
    "Unauthorized",
    "Unreachable",
    "View",
    "key_of",
]
