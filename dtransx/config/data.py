"""The `data:` section: where the triples are, and how to read them."""

import codecs
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeGuard

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from dtransx.config.formats import FORMATS
from dtransx.config.section import Section

SPLITS = ("train", "valid", "test")
LOOKUPS = ("names", "types")
"""The tables that say something of each label."""
FRAME = "<dataframe>"
"""Stands for a dataframe in a stored config."""
HIDDEN = "<hidden>"
"""Stands for a URL's password or query in a stored config."""
# A password may have an unescaped @, / or ?. A colon may also begin a port, or chain two URLs.
_LOGIN = re.compile(r"(?<=://)([^/?:\[]*:(?!:|\d*([/?]|$))[^@]*@([^/?]*@)?|[^/?]*@)")
_QUERY = re.compile(r"\?.*", re.DOTALL)

if TYPE_CHECKING:
    Format = str
else:
    Format = Literal[*FORMATS]
_DELIMITER_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
}


def is_frame(value: Any) -> bool:
    """Whether this is a pandas or Dask dataframe, without importing either."""
    return any(kind.__name__ == "DataFrame" for kind in type(value).__mro__) and hasattr(
        value, "iloc"
    )


def vector_format(path: str) -> str | None:
    """That of a table of vectors, by the file's name."""
    found = re.search(r"\.(?:(parquet|npy)|(tsv|csv)(?:\.gz|\.bz2|\.xz|\.zst)?)$", path.lower())
    return found and (found[1] or found[2])


def is_url(path: str) -> bool:
    return "://" in path


def is_s3(path: str) -> bool:
    return path.startswith("s3://")


def shown(path: str) -> str:
    """A URL loses its password and query, which may be secret. In S3, a ? is a pattern's."""
    if is_s3(path):
        return re.sub(r"(?<=^s3://)[^/]*:.*@", "", path)
    return _QUERY.sub("", _LOGIN.sub("", path)) if is_url(path) else path


def _stored(place: Any) -> str:
    """Like `shown`, but it marks what is left out, since the rest may name another file."""
    if not isinstance(place, str):
        return FRAME
    if is_s3(place) or not is_url(place):
        return place
    return _QUERY.sub(f"?{HIDDEN}", _LOGIN.sub(f"{HIDDEN}@", place))


def s3_url(url: str) -> str:
    """The URL, checked. The error does not repeat it, since it may hold a secret."""
    if not re.fullmatch(r"[A-Za-z0-9._-]+", url.removeprefix("s3://").partition("/")[0]):
        raise ValueError(
            "should be s3://BUCKET/PATH; the endpoint and the credentials go in AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    return url


def _is_path(value: Any) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def _place(value: Any) -> Any:
    if is_frame(value):
        return value
    if _is_path(value) and os.fspath(value).strip() and "\0" not in os.fspath(value):
        path = os.fspath(value)
        return s3_url(path) if is_s3(path) else path
    raise ValueError("must be a path, a glob, a URL or a pandas or Dask dataframe")


def _column(value: Any) -> int | str:
    if (type(value) is int and value >= 0) or (isinstance(value, str) and value):
        return value
    raise ValueError("must be a column's name, or its number counted from 0")


def _delimiter(value: str) -> str:
    value = _DELIMITER_NAMES.get(value.lower(), value)
    if len(value) != 1 or not value.isascii() or value in '"\r\n\0':
        raise ValueError("must be one ASCII character, or tab, space, comma, semicolon or pipe")
    return value


def _encoding(value: str) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError(f"{value!r} is not a known text encoding") from None
    return codecs.lookup(value).name


def _label(value: str) -> str:
    if not value.strip(" "):
        raise ValueError("must not be empty")
    return value


def _where(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        wanted = [each for values in value.values() for each in _listed(values) or [None]]
        if all(isinstance(each, str | int | float) for each in wanted):
            return {str(key): list(v) if isinstance(v, tuple) else v for key, v in value.items()}
    raise ValueError("must give a column's name or number a value or a list, as in {label: 1}")


def _amount(value: Any) -> int | float:
    if isinstance(value, str):
        with suppress(ValueError):
            value = int(value) if value.isdecimal() else float(value)
    if (type(value) is int and value >= 0) or (isinstance(value, float) and 0 <= value < 1):
        return value
    raise ValueError("must be a share below 1, such as 0.05, or a whole number of triples")


def _listed(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else [value]


def _as_set(labels: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return tuple(sorted(set(labels))) if labels else None


def _entries(value: Any) -> Any:
    """Let a path stand for an entry, and an entry for a list of one."""
    if value is None:
        return None
    if not (items := _listed(value)):
        raise ValueError("is an empty list")
    return [item if isinstance(item, dict | Section) else {"path": item} for item in items]


def _shortest(entries: Any) -> Any:
    """The inverse of `_entries`, so that a stored config reads as people write it."""
    if entries is None:
        return None
    dumps = [entry.model_dump(mode="json", exclude_defaults=True) for entry in entries]
    items = [dump["path"] if len(dump) == 1 else dump for dump in dumps]
    return items[0] if len(items) == 1 else items


Place = Annotated[Any, PlainValidator(_place), PlainSerializer(_stored)]
Column = Annotated[Any, PlainValidator(_column)]
Where = Annotated[Any, PlainValidator(_where)]
Amount = Annotated[Any, PlainValidator(_amount)]
Label = Annotated[str, AfterValidator(_label)]


class Columns(Section):
    """Columns by name, or by number from 0."""

    head: Column = Field(description="The column of heads.")
    relation: Column | None = Field(
        default=None, description="The column of relations, if there is one."
    )
    tail: Column = Field(description="The column of tails.")
    weight: Column | None = Field(
        default=None, description="A column of numbers that scale the triples' losses."
    )

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({self.head, self.relation, self.tail}) < 3:
            raise ValueError("head, relation and tail must be different columns")
        if self.weight is not None and self.weight in (self.head, self.relation, self.tail):
            raise ValueError("weight must be a column of its own")
        return self


class Prefix(Section):
    """Text put before each label, so that tables from different sources join."""

    head: str = Field(default="", description="Goes before every head.")
    relation: str = Field(default="", description="Goes before every relation.")
    tail: str = Field(default="", description="Goes before every tail.")


class Dialect(Section):
    """How a file is written. Whatever is left out is recognised from the file."""

    format: Format | None = Field(default=None, description="The file's format.")
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = Field(
        default=None,
        description="The character between cells: tab, space, or the character itself.",
    )
    encoding: Annotated[str, AfterValidator(_encoding)] | None = Field(
        default=None,
        description="The encoding of text that is not UTF-8 and has no byte order mark.",
    )
    sheet: Label | None = Field(
        default=None, description="The sheet of a workbook that has several."
    )
    header: bool | None = Field(
        default=None, description="Whether the first row names the columns."
    )
    comments: bool | None = Field(
        default=None, description="Whether all rows that begin with # are comments, or none is."
    )


class Reading(Dialect):
    """How a file's rows become triples."""

    columns: Columns | None = Field(
        default=None, description="The columns of head, relation and tail."
    )
    relation: Label | None = Field(
        default=None, description="The relation, for a table that has none."
    )
    where: Where | None = Field(
        default=None, description="Only rows with these values in these columns are facts."
    )

    @model_validator(mode="after")
    def _one_relation(self) -> Self:
        if self.relation and self.columns and self.columns.relation is not None:
            raise ValueError("give either relation or columns.relation, not both")
        return self


class File(Reading):
    """An entry of `train`, `valid` or `test`. Its settings replace those of the section."""

    path: Place = Field(description="A path, a glob, a folder, a URL or a dataframe.")
    prefix: Prefix = Field(default=Prefix(), description="Text put before this file's labels.")


class LookupFile(Dialect):
    """A table that says something of each id."""

    path: Place = Field(description="A path, a glob, a URL or a dataframe.")
    prefix: str = Field(default="", description="Text put before this file's ids.")


class NameColumns(Section):
    id: Column = Field(description="The column of labels, as the triples spell them.")
    name: Column = Field(description="The column of display names.")


class NameFile(LookupFile):
    """An entry of `names`."""

    columns: NameColumns | None = Field(default=None, description="The columns of id and name.")


class TypeColumns(Section):
    id: Column = Field(description="The column of entities, as the triples spell them.")
    type: Column = Field(description="The column of types.")


class TypeFile(LookupFile):
    """An entry of `types`."""

    columns: TypeColumns | None = Field(default=None, description="The columns of id and type.")
    separator: str | None = Field(
        default=None, min_length=1, description="What stands between several types in one cell."
    )


class Split(Section):
    """Triples held out of `train`."""

    valid: Amount = Field(
        default=0, description="A share (0.05) or a number of triples for validation."
    )
    test: Amount = Field(default=0, description="A share or a number of triples for the test.")
    relations: Annotated[
        Annotated[tuple[Label, ...], Field(min_length=1)] | None, BeforeValidator(_listed)
    ] = Field(
        default=None, description="Hold out only these relations; shares are then of their triples."
    )
    seed: int = Field(default=0, ge=0, description="Another seed holds out other triples.")


Files = Annotated[tuple[File, ...] | None, BeforeValidator(_entries), PlainSerializer(_shortest)]
NameFiles = Annotated[
    tuple[NameFile, ...] | None, BeforeValidator(_entries), PlainSerializer(_shortest)
]
TypeFiles = Annotated[
    tuple[TypeFile, ...] | None, BeforeValidator(_entries), PlainSerializer(_shortest)
]


class Data(Reading):
    """The triples."""

    train: Files = Field(
        default=None, description="Training triples: a path, a glob, a URL or a list."
    )
    valid: Files = Field(default=None, description="Validation triples.")
    test: Files = Field(default=None, description="Test triples.")
    name: str | None = Field(
        default=None,
        description="A public data set in place of the three files (wn18, wn18rr, fb15k, "
        "fb15k237), or any folder under $DTRANSX_DATA.",
    )
    split: Split | None = Field(default=None, description="Hold out validation and test triples.")
    names: NameFiles = Field(default=None, description="A table of display names for opaque ids.")
    types: TypeFiles = Field(default=None, description="A table of the entities' types.")
    undirected: Annotated[
        tuple[Label, ...] | None, BeforeValidator(_listed), AfterValidator(_as_set)
    ] = Field(default=None, description="Relations that hold both ways.")
    literals: Literal["skip", "keep"] = Field(
        default="skip", description="What becomes of RDF statements whose object is a literal."
    )
    bad_rows: Literal["stop", "skip"] = Field(
        default="stop", description="Stop at a malformed or incomplete row, or count and skip it."
    )

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        given = [split for split in SPLITS if getattr(self, split)]
        if self.name is not None and given:
            raise ValueError(f"give either data.name or data.{given[0]}, not both")
        if not self.name and not self.train:
            raise ValueError("give data.train, a file of triples, or data.name")
        if self.split:
            if self.name:
                raise ValueError("data.split cannot be used with data.name, which is split already")
            for split in given[1:]:
                if getattr(self.split, split):
                    raise ValueError(f"give either data.{split} or data.split.{split}, not both")
        return self


def anchor(raw_data: dict[str, Any], base: Path) -> dict[str, Any]:
    """A copy of an unvalidated `data:` section, with its relative paths resolved from `base`."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [absolute(item) for item in value]
        if isinstance(value, dict) and "path" in value:
            return {**value, "path": absolute(value["path"])}
        if not _is_path(value):
            return value
        path = os.fspath(value)
        if not path.strip() or path == FRAME or is_url(path):
            return path
        # Path.expanduser would raise for "~$book.xlsx"
        return str(base.absolute() / os.path.expanduser(path))  # noqa: PTH111

    if not isinstance(raw_data, dict):
        return raw_data  # validation says what is wrong with it
    keys = (*SPLITS, *LOOKUPS)
    return {key: absolute(value) if key in keys else value for key, value in raw_data.items()}
