"""Usage: call.py MODULE.FUNCTION [ARGUMENT...]    Imports no framework. Arguments are Python."""

import ast
import importlib
import sys

module, function = sys.argv[1].split(".")
getattr(importlib.import_module(module), function)(*map(ast.literal_eval, sys.argv[2:]))
