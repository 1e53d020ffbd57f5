"""An operator that tensorkiln lacks, written in terms of those that it has."""

import onnx

import tensorkiln


@tensorkiln.onnx_operator("Snake", domain="com.example")
def snake(op, x, *, alpha: float = 1.0):
    wave = op.Sin(op.Mul(x, alpha))
    return op.Add(x, op.Div(op.Mul(wave, wave), alpha))


MODEL = """
    <ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>
    g (float[n] x) => (float[n] y) { y = com.example.Snake <alpha = 2.0> (x) }
"""

if __name__ == "__main__":
    print(tensorkiln.compile(onnx.parser.parse_model(MODEL))([0, 1, 2])["y"])
