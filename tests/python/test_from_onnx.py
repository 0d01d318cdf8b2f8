import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import difftree as dt

RNG = np.random.default_rng(0)


def draw_weights(*shape):
    return RNG.normal(size=shape).astype(np.float32)


class Graph:
    """Builds an ONNX model. `g.Relu("x")` adds a node, and arrays become initializers."""

    def __init__(self, **shapes):
        self.shapes, self.nodes, self.constants = shapes, [], []

    def __getattr__(self, operator):
        def add(*operands, **attributes):
            names = [self.add_operand(operand) for operand in operands]
            output = f"v{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, names, [output], **attributes))
            return output

        return add

    def add_operand(self, operand):
        if isinstance(operand, str):
            return operand
        self.constants.append(numpy_helper.from_array(np.array(operand), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def finish(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in self.shapes.items()
        ]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def build_torch_graph():
    g = Graph(x=["rows", 2, 2])
    rows = g.Unsqueeze(g.Gather(g.Shape("x"), 0), [0])
    flat = g.Reshape(g.Transpose("x", perm=[0, 2, 1]), g.Concat(rows, [-1], axis=0))
    first = g.Gemm(flat, draw_weights(5, 4), draw_weights(5), transB=1, alpha=0.5, beta=2.0)
    normal = g.BatchNormalization(
        first, draw_weights(5), draw_weights(5), draw_weights(5), draw_weights(5) ** 2
    )
    return g.finish(g.Gemm(g.Dropout(g.Relu(normal)), draw_weights(5, 2)))


def build_keras_graph():
    g = Graph(x=[None, 3])
    scaled = g.Scaler("x", offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, 1.0], domain="ai.onnx.ml")
    hidden = g.Relu(g.Add(draw_weights(6), g.MatMul(g.Cast(scaled, to=1), draw_weights(3, 6))))
    offset = g.Constant(value=numpy_helper.from_array(draw_weights(1)))
    return g.finish(g.Sub(offset, g.MatMul(hidden, g.Transpose(draw_weights(1, 6)))))


def build_residual_graph():
    g = Graph(x=[1, 1, 1, 4])
    start = g.Flatten(g.Div(g.Sub("x", draw_weights(1, 1, 1, 4)), draw_weights(4)))
    one = g.Add(start, g.Relu(g.MatMul(start, draw_weights(4, 4))))
    two = g.Sub(
        g.LeakyRelu(g.MatMul(one, draw_weights(4, 4)), alpha=0.2), g.Mul(draw_weights(4), one)
    )
    g.Sigmoid(two)  # No output depends on it.
    clipped = g.Clip(g.Concat(two, g.Abs(start), axis=1), np.float32(-1), np.float32(2))
    return g.finish(g.Neg(g.Slice(clipped, [1], [7], [1], [2])), g.Clip(one, "", np.float32(0)))


def build_column_vector_graph():
    g = Graph(a=[None, 1], b=[None, 1])
    column = g.Gemm(draw_weights(3, 2), g.Concat("a", "b", axis=1), draw_weights(3, 1), transB=1)
    hidden = g.Relu(g.MatMul(draw_weights(4, 3), g.Relu(column)))
    row = g.Squeeze(g.Gemm(hidden, draw_weights(4, 3), transA=1), [0])
    return g.finish(g.MatMul(draw_weights(2, 3), row), g.MatMul(row, draw_weights(3)))


@pytest.mark.parametrize(
    "build", [build_torch_graph, build_keras_graph, build_residual_graph, build_column_vector_graph]
)
def test_agrees_with_onnxruntime(build, tmp_path):
    onnx.save(build(), tmp_path / "net.onnx")
    model = dt.from_onnx(tmp_path / "net.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(tmp_path / "net.onnx"), options)
    inputs = session.get_inputs()
    for row in 2 * draw_weights(40, model.n_features_in_):
        parts = zip(inputs, np.split(row, len(inputs)), strict=True)
        feeds = {item.name: part.reshape(1, *item.shape[1:]) for item, part in parts}
        expected = np.concatenate([y.ravel() for y in session.run(None, feeds)])
        np.testing.assert_allclose(model.predict([row]).ravel(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("batch_size", [2, 3, 4])
@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("trailing_shape", [[-1], [4], [2, 2], [-1, 2]])
def test_reshape_with_fixed_batch_size_matches_onnxruntime(batch_size, is_declared, trailing_shape):
    g = Graph(x=[batch_size if is_declared else "rows", 2, 2])
    flat = g.Flatten(g.Reshape("x", [batch_size, *trailing_shape]))
    output = g.MatMul(g.Relu(g.MatMul(flat, draw_weights(4, 5))), draw_weights(5, 2))
    graph = g.finish(g.Add(g.Reshape(output, [batch_size, -1]), draw_weights(2)))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    X = draw_weights(batch_size, 2, 2)
    actual = dt.from_onnx(graph).predict(X.reshape(batch_size, 4))
    np.testing.assert_allclose(actual, session.run(None, {"x": X})[0], atol=1e-5)


def test_fixed_batch_whose_rows_interact_is_rejected():
    g = Graph(x=[2, 4])
    with pytest.raises(ValueError, match="fixed batch size of 2"):
        dt.from_onnx(g.finish(g.Reshape(g.Transpose("x"), [2, 4])))


@pytest.mark.parametrize("is_initializer", [True, False])
def test_unloaded_external_data_is_rejected(is_initializer, tmp_path, monkeypatch):
    g, matrix, path = Graph(x=[None, 2]), draw_weights(2, 1), tmp_path / "net.onnx"
    operand = matrix if is_initializer else g.Constant(value=numpy_helper.from_array(matrix))
    options = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(g.finish(g.MatMul("x", operand)), path, location="weights.bin", **options)
    np.testing.assert_allclose(dt.from_onnx(path).predict(np.eye(2)), matrix.ravel())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"external data .* is not loaded"):
        dt.from_onnx(onnx.load(path, load_external_data=False))


def test_import_preserves_layer_shapes_and_scalar_input_names():
    network = dt.from_onnx(build_torch_graph()).native_model_.network
    assert [layer.weights.shape for layer in (*network.hidden, network.output)] == [(5, 4), (2, 5)]
    assert dt.from_onnx(build_column_vector_graph()).input_names_ == ["a", "b"]


@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm_layout_does_not_change_the_lipschitz_constant(transposed):
    first = np.float32([[1, 0], [2, 1]])
    g = Graph(x=[None, 2])
    hidden = g.Relu(g.Gemm("x", first.T if transposed else first, transB=transposed))
    model = dt.from_onnx(g.finish(g.Gemm(hidden, np.float32([[1], [0]]))))
    assert dt.certify(model, bounds=(-1, 1)).lipschitz_upper == pytest.approx(5**0.5)


def test_lipschitz_constant_of_linear_graph_is_matrix_norm():
    g, matrix = Graph(x=[None, 3]), draw_weights(3, 2)
    actual = dt.certify(dt.from_onnx(g.finish(g.MatMul("x", matrix))), bounds=(-1, 1))
    assert actual.lipschitz_upper == pytest.approx(np.linalg.norm(matrix.astype(float), 2))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.Relu(g.Sigmoid("x")), "Sigmoid"),
        (lambda g: g.Relu("x", domain="custom"), "Relu"),
        (lambda g: g.Mul("x", "x"), "Mul.*constant"),
        (lambda g: g.Div(draw_weights(2), "x"), "Div.*constant"),
        (lambda g: g.Div("x", np.float32(0)), "zero"),
        (lambda g: g.Sqrt("x"), "Sqrt"),
        (lambda g: g.Cast("x", to=TensorProto.INT64), "Cast"),
        (lambda g: g.Dropout("x", np.float32(0.5), True), "training"),
        (lambda g: g.MatMul("x", draw_weights(3, 3)), "shape"),
        (lambda g: g.MatMul("x", np.full((2, 1), np.nan)), "weights"),
        (lambda g: g.Relu("nowhere"), "nowhere"),
        (lambda g: "nothing", "nothing"),
    ],
)
def test_unsupported_node_is_named_in_error(build, message):
    g = Graph(x=[None, 2])
    with pytest.raises(ValueError, match=message):
        dt.from_onnx(g.finish(build(g)))


@pytest.mark.parametrize(("shape", "message"), [([1, "n"], "fixed sizes"), ([1, 10**12], "inputs")])
def test_invalid_input_shapes_are_rejected(shape, message):
    g = Graph(x=shape)
    with pytest.raises(ValueError, match=message):
        dt.from_onnx(g.finish(g.Relu("x")))


def test_truncated_and_missing_files_raise(tmp_path):
    (tmp_path / "half.onnx").write_bytes(build_keras_graph().SerializeToString()[:200])
    with pytest.raises(ValueError, match="not a valid ONNX model"):
        dt.from_onnx(tmp_path / "half.onnx")
    with pytest.raises(FileNotFoundError):
        dt.from_onnx(tmp_path / "absent.onnx")


def draw_filters(*shape):
    return draw_weights(*shape), draw_weights(shape[0])


#: Each takes a graph whose input "x" has the shape (rows, 4, 5, 6).
WINDOW_GRAPHS = [
    lambda g: g.Max("x", g.Neg("x"), draw_weights(6)),
    lambda g: g.Min(draw_weights(5, 1), "x"),
    lambda g: g.Sum("x", g.Relu("x"), draw_weights(1)),
    lambda g: g.Mean("x", draw_weights(6)),
    lambda g: g.PRelu("x", draw_weights(4, 1, 1)),
    lambda g: g.ReduceSum("x", [3, 1], keepdims=0),
    lambda g: g.ReduceSum("x", noop_with_empty_axes=1),
    lambda g: g.ReduceMean("x", axes=[-2]),
    lambda g: g.ReduceMax("x", axes=[2, 3]),
    lambda g: g.ReduceMin("x", axes=[1], keepdims=0),
    lambda g: g.Conv("x", *draw_filters(3, 4, 2, 3)),
    lambda g: g.Conv("x", *draw_filters(6, 2, 2, 2), group=2, dilations=[2, 1], pads=[1, 0, 2, 1]),
    lambda g: g.Conv("x", draw_weights(2, 4, 2, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    lambda g: g.Conv(g.Reshape("x", [-1, 4, 30]), *draw_filters(2, 4, 4), auto_pad="SAME_UPPER"),
    lambda g: g.MaxPool("x", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    lambda g: g.MaxPool("x", kernel_shape=[3, 2], pads=[1, 1, 1, 0], dilations=[1, 2]),
    lambda g: g.AveragePool("x", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    lambda g: g.AveragePool("x", kernel_shape=[3, 3], pads=[1, 1, 0, 0], count_include_pad=1),
    lambda g: g.Squeeze(g.GlobalMaxPool("x"), [3, 2]),
    lambda g: g.Unsqueeze(g.GlobalAveragePool("x"), [4, 1]),
    lambda g: g.BatchNormalization("x", *draw_weights(3, 4), draw_weights(4) ** 2 + 1),
    lambda g: g.Sigmoid(g.ReduceMean("x", axes=[1, 2, 3])),
]


@pytest.mark.parametrize("add_nodes", WINDOW_GRAPHS)
def test_reduction_and_window_operators_match_runtime(add_nodes):
    g, rows = Graph(x=["rows", 4, 5, 6]), draw_weights(7, 4, 5, 6)
    model = g.finish(add_nodes(g))
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": rows})
    actual = dt.from_onnx(model).predict(rows.reshape(7, -1))
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=1e-4)


@pytest.mark.parametrize("operator", ["ReduceMax", "ReduceSum"])
def test_reduction_over_the_batch_axis_is_refused(operator):
    g = Graph(x=["rows", 3])
    model = g.finish(g.Sub("x", getattr(g, operator)("x")))
    with pytest.raises(ValueError, match="batch axis"):
        dt.from_onnx(model)
