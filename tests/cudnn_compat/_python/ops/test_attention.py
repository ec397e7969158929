import numpy as np
import pytest

import cudnn_compat as cudnn
from hipdnn_core import packed_strides

HALF, FLOAT, INT32 = cudnn.data_type.HALF, cudnn.data_type.FLOAT, cudnn.data_type.INT32


@pytest.fixture
def graph(on_cpu):
    return cudnn.pygraph(io_data_type=HALF, intermediate_data_type=FLOAT, compute_data_type=FLOAT)


def tensor(graph, *dims, dtype=HALF):
    return graph.tensor(dims, packed_strides(dims), dtype)


def attend(graph, **changes):
    operands = {"q": tensor(graph, 2, 4, 3, 8), "k": tensor(graph, 2, 2, 5, 8), "v": tensor(graph, 2, 2, 5, 8)}
    o, stats = graph.sdpa(**operands | {"generate_stats": True} | changes)
    return o.set_output(True), stats


def test_o_follows_the_layout_of_q_and_stats_are_packed_floats(graph):
    o, stats = attend(graph, q=graph.tensor((2, 4, 3, 8), (288, 8, 96, 1)), name="mha")
    stats.set_output(True)
    graph.validate()
    assert (o.get_name(), o.get_dim(), o.get_stride()) == ("mha::O", [2, 4, 3, 8], [96, 8, 32, 1])
    assert (stats.get_name(), stats.get_stride(), stats.get_data_type()) == ("mha::Stats", [12, 3, 1, 1], FLOAT)


def test_older_spellings_declare_the_same_graph():
    old, new = (cudnn.pygraph(io_data_type=HALF) for _ in range(2))
    operands = [tensor(old, 1, 1, 4, 8) for _ in range(3)]
    results = old.scaled_dot_product_flash_attention(
        *operands, is_inference=True, use_causal_mask_bottom_right=True, sliding_window_length=2
    )
    new.sdpa(
        *[tensor(new, 1, 1, 4, 8) for _ in range(3)],
        generate_stats=False,
        diagonal_alignment=cudnn.diagonal_alignment.BOTTOM_RIGHT,
        diagonal_band_left_bound=2,
        diagonal_band_right_bound=0,
    )
    assert results[1] is None
    assert old.key() == new.key()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda g: {"v": tensor(g, 2, 2, 6, 8)}, "one length: 5 != 6"),
        (lambda g: {"k": tensor(g, 2, 2, 5, 16)}, "one head size: 8 != 16"),
        (lambda g: {"k": tensor(g, 2, 3, 5, 8)}, "multiple of the 3 heads"),
        (lambda g: {"v": tensor(g, 3, 2, 5, 8)}, "batch size"),
        (lambda g: {"q": tensor(g, 8, 3, 8)}, "4 dims"),
        (lambda g: {"bias": tensor(g, 1, 1, 3, 5, dtype=cudnn.data_type.BOOLEAN)}, "BOOLEAN.*added to the scores"),
        (lambda g: {"bias": tensor(g, 1, 1, 3, 4)}, "does not broadcast"),
        (lambda g: {"use_padding_mask": True}, "needs seq_len_q"),
        (lambda g: {"seq_len_q": tensor(g, 1, 1, 1, 1, dtype=INT32)}, "list of 2 integers"),
        (lambda g: {"cu_seq_len_kv": tensor(g, 2, dtype=INT32)}, "list of 3 integers"),
        (lambda g: {"diagonal_band_left_bound": 0}, "left bound must be at least 1"),
        (lambda g: {"block_mask": tensor(g, 2, 4, 1, 1)}, "must be UINT8"),
        (lambda g: {"paged_attention_k_table": tensor(g, 2, 3, dtype=INT32)}, r"\(batch, 1, pages, 1\)"),
        (lambda g: {"attn_scale": tensor(g, 1, 4, 1, 1, dtype=FLOAT)}, "one element"),
        (lambda g: {"dropout": (1.0, tensor(g, 1, dtype=INT32), tensor(g, 1, dtype=INT32))}, "below 1"),
        (lambda g: {"rng_dump": tensor(g, 2, 4, 3, 5)}, "no dropout probability"),
    ],
)
def test_invalid_graphs_are_refused_with_the_reason(graph, changes, message):
    attend(graph, **changes(graph))
    with pytest.raises(ValueError, match=message):
        graph.validate()


@pytest.mark.parametrize(
    "changes",
    [
        {"is_inference": False},
        {"use_causal_mask": True, "use_causal_mask_bottom_right": True},
        {"use_causal_mask": True, "diagonal_band_right_bound": 2},
        {"sliding_window_length": 2, "diagonal_band_left_bound": 3},
        {"dropout": (0.5,)},
    ],
    ids=str,
)
def test_contradictory_keywords_are_refused(graph, changes):
    with pytest.raises(RuntimeError):
        attend(graph, **changes)


def test_a_failing_score_mod_leaves_the_graph_as_it_was(graph):
    before = graph.key()
    with pytest.raises(ZeroDivisionError):
        attend(graph, score_mod=lambda g, score: (g.tanh(score), 1 / 0))
    assert graph.key() == before


@pytest.mark.parametrize(
    ("score_mod", "message"),
    [
        (lambda g, score: g.tanh(score).set_output(True), "cannot be an output"),
        (lambda g, score: g.matmul(score, tensor(g, 2, 4, 5, 5)), "only pointwise ops"),
    ],
)
def test_scores_cannot_leave_the_kernel(graph, score_mod, message):
    attend(graph, score_mod=score_mod)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match=message):
        graph.build([cudnn.heur_mode.A])


def test_dropout_keeps_the_asked_share_and_follows_the_offset(graph):
    ones = np.ones((1, 2, 64, 8), np.float16)
    q, seed, offset = tensor(graph, *ones.shape), tensor(graph, 1, dtype=INT32), tensor(graph, 1, dtype=INT32)
    dump = tensor(graph, 1, 2, 64, 64, dtype=FLOAT)
    o, _ = attend(graph, q=q, k=q, v=q, dropout=(0.3, seed, offset), rng_dump=dump)
    graph.build([cudnn.heur_mode.A])
    masks = np.full((2, 1, 2, 64, 64), np.nan, np.float32)
    for step, mask in enumerate(masks):
        graph.execute({q: ones, o: ones.copy(), seed: np.int32([1]), offset: np.int32([step]), dump: mask}, None)
    assert masks.mean() == pytest.approx(0.7, abs=0.02)
    assert (masks[0] * masks[1]).mean() == pytest.approx(0.49, abs=0.02)
