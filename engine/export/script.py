"""The prediction script that goes beside an export. It is the engine's own source, joined up."""

import ast
import inspect
from pathlib import Path

from bangforbuck.engine import errors
from bangforbuck.engine.data import pictures
from bangforbuck.engine.export import runtime, standalone

HEADER = '''"""Name the class of each image: python THIS_FILE IMAGE_OR_FOLDER... [--json]

Written by `engine export`. It needs Python 3.11, Pillow, numpy and onnxruntime, and pillow-heif
for HEIC photos. Start at `predict`, near the end; what comes before reads pictures as training did.
"""
'''
FOOTER = """if __name__ == "__main__":
    sys.exit(main(Path(__file__).with_name({name!a})))
"""


def script_beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}_predict.py")


def script_for(path: Path) -> str:
    imports: set[str] = set()
    bodies = []
    for module in (errors, pictures, runtime, standalone):
        source = inspect.getsource(module)
        docstring, *statements = ast.parse(source).body
        found = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
        imports.update(line for line in map(ast.unparse, found) if "bangforbuck" not in line)
        bodies.append("\n".join(source.splitlines()[[docstring, *found][-1].end_lineno :]).strip())
    head = "\n".join([HEADER, *sorted(imports, key=lambda line: (line[0] == "f", line))])
    return "\n\n\n".join([head, *bodies, FOOTER.format(name=path.name)])
