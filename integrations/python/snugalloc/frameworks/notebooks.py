"""Tells snug the number by which IPython shows each cell."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from typing import Any

from snugalloc.binding import snug


def _name(compiler: Any, file: str) -> None:
    if shown := compiler.format_code_name(file):
        snug.snug_name_cell(os.fsencode(file), shown[1].encode())


def watch_cells(source: Any) -> None:
    """`source` is IPython.core.compilerop. Older versions show a cell by its file."""
    if not hasattr(source.CachingCompiler, "format_code_name"):
        return
    theirs = source.CachingCompiler.cache

    @functools.wraps(theirs)
    def cache(compiler: Any, *arguments: Any, **keywords: Any) -> Any:
        _name(compiler, file := theirs(compiler, *arguments, **keywords))
        return file

    source.CachingCompiler.cache = cache
    # snugalloc.install() is called from a cell, when that one and others have been compiled.
    if running := getattr(sys.modules["IPython"], "get_ipython", lambda: None)():
        for file in list(linecache.cache):
            _name(running.compile, file)
