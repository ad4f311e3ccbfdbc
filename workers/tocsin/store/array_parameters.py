"""Binds a collection as one parameter, so that a statement is built once for any number of values."""

import json
from collections.abc import Callable, Collection, Iterable
from typing import Any

from sqlalchemy import ColumnElement, Dialect, TableValuedAlias, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import UserDefinedType


def _encode_json_array(values: Iterable[Any]) -> str:
    return json.dumps(list(values), default=bytes.hex, ensure_ascii=False)


class _ArrayParameter(UserDefinedType[Any]):
    """A list for PostgreSQL, which psycopg adapts to an array. A JSON array for SQLite, with bytes in hexadecimal."""

    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        return list if dialect.name == "postgresql" else _encode_json_array


class _InArray(FunctionElement[bool]):
    inherit_cache = True


class _UnnestedArray(FunctionElement[Any]):
    inherit_cache = True


@compiles(_InArray)
def _compile_in_array(element: _InArray, compiler: SQLCompiler, **options: Any) -> str:
    column_type = element.clauses.clauses[0].type
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "postgresql":
        return f"({column} = ANY(CAST({values} AS {column_type.compile(compiler.dialect)}[])))"
    value = "unhex(value)" if column_type.python_type is bytes else "value"
    return f"({column} IN (SELECT {value} FROM json_each({values})))"


@compiles(_UnnestedArray)
def _compile_unnested_array(element: _UnnestedArray, compiler: SQLCompiler, **options: Any) -> str:
    texts = compiler.process(element.clauses.clauses[0], **options)
    is_postgres = compiler.dialect.name == "postgresql"
    return f"(SELECT unnest(CAST({texts} AS TEXT[])) AS value)" if is_postgres else f"json_each({texts})"


def build_in_clause(column: ColumnElement[Any], values: Collection[Any]) -> ColumnElement[bool]:
    return _InArray(column, bindparam(None, values, _ArrayParameter())).as_comparison(1, 2)


def build_bound_in_clause(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """Like `build_in_clause`, with the values passed as the parameter `name` at each execution."""
    return _InArray(column, bindparam(name, type_=_ArrayParameter())).as_comparison(1, 2)


def build_text_table(name: str) -> TableValuedAlias:
    """Return a table with one column, `value`, and a row for each string in the parameter `name`."""
    return _UnnestedArray(bindparam(name, type_=_ArrayParameter())).table_valued("value")
