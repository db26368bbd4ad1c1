"""The optional packages that export needs."""

from importlib.util import find_spec

from bangforbuck.engine.errors import UserError

EXTRAS = {"onnx": "onnx", "onnxruntime": "onnx", "onnxscript": "onnx", "emx_onnx_cgen": "c"}


def require(*modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise UserError(
                f"this needs {module.replace('_', '-')}, which is not installed; "
                f'run pip install "bangforbuck[{EXTRAS[module]}]"'
            )
