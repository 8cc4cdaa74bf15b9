"""Merges the sources of settings, and reads each value that is given as a file.

Any setting `NAME` may be given as `NAME_file`. The model's own fields say which names are settings, so a new setting
needs no code here, and neither `ca_file` nor a provider called `my_file` is mistaken for one.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from outboxd.errors import BadSettings

FILE_SUFFIX = "_file"

Table = dict[str, Any]


def merge(layers: Sequence[Table], annotation: Any, path: str = "") -> Table:
    """Return one table for a model or a map. Earlier layers win, and a file that is overridden is never read."""
    fields = _fields(annotation)
    merged: Table = {}
    for name in dict.fromkeys(setting_name(key, annotation) for layer in reversed(layers) for key in layer):
        inner = fields.get(name) or _item_type(annotation)
        keys = [key for key in (name, name + FILE_SUFFIX) if setting_name(key, annotation) == name]
        values = (_value(layer, keys, inner, path) for layer in layers if layer.keys() & keys)
        value = next(values)
        if isinstance(value, dict):
            value = merge([value, *(other for other in values if isinstance(other, dict))], inner, f"{path}{name}.")
        elif isinstance(value, list):
            item_type = _item_type(inner)
            value = [merge([item], item_type, f"{path}{name}.") if isinstance(item, dict) else item for item in value]
        merged[name] = value
    return merged


def setting_name(key: str, annotation: Any) -> str:
    """Return the setting that a key gives: `password` for both `password` and `password_file`."""
    fields, name = _fields(annotation), key.removesuffix(FILE_SUFFIX)
    return name if name in fields and key not in fields else key


def _value(layer: Table, keys: list[str], annotation: Any, path: str) -> Any:
    name, *file_key = keys
    if not layer.keys() & file_key:
        return layer[name]
    where = f"Bad settings. {path}{name}{FILE_SUFFIX}"
    if name in layer:
        raise BadSettings(f"{where}: set either this or {name}, not both")
    # The path is not shown, because a secret may have been put there by mistake.
    try:
        text = Path(str(layer[name + FILE_SUFFIX]).strip()).read_text("utf-8-sig").rstrip("\n")
    except OSError as error:
        raise BadSettings(f"{where}: cannot read the file that it names: {error.strerror}") from None
    except ValueError:
        raise BadSettings(f"{where}: must name a file of UTF-8 text") from None
    if not text.strip():
        raise BadSettings(f"{where}: the file that it names is empty")
    if not (_fields(annotation) or _item_type(annotation)):
        return text
    try:
        return json.loads(text)
    except ValueError:
        raise BadSettings(f"{where}: the file for a table or a list must hold JSON") from None


def _fields(annotation: Any) -> Table:
    """Return the type of each field of a model, or of all the models in a union."""
    models = [each for each in _alternatives(annotation) if isinstance(each, type) and issubclass(each, BaseModel)]
    return {name: field.annotation for model in models for name, field in model.model_fields.items()}


def _item_type(annotation: Any) -> Any:
    """Return the type of a map's values or a list's items, or None for any other type."""
    for each in _alternatives(annotation):
        if get_origin(each) in (dict, list):
            return get_args(each)[-1]
    return None


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [each for member in get_args(annotation) for each in _alternatives(member)]
    return [annotation]
