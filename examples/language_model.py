"""A pretrained Llama-style chat model as cuDNN graphs, with a paged cache of keys and values.

    pip install torch transformers
    cudnn-compat run -- python examples/language_model.py "Why is the sky blue?"

torch only holds the memory and looks up embeddings. The exit status is 1 if the greedy tokens differ from those of
`transformers`.
"""

import argparse
import sys

import cudnn
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE = 16
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FLOAT = cudnn.data_type.FLOAT
HANDLE = cudnn.create_handle()


def as_graph(declare):
    """Turn `declare(graph, *tensors) -> tensors` into `run(*arrays, out=arrays)`, with a graph for each layout."""
    built = {}

    def run(*inputs, out):
        arrays = *inputs, *out
        layouts = tuple((array.shape, array.stride()) for array in arrays)
        if layouts not in built:
            graph = cudnn.pygraph(declare.__name__, FLOAT, FLOAT, FLOAT, handle=HANDLE)
            tensors = [graph.tensor(array.shape, array.stride(), array.dtype) for array in inputs]
            for result, array in zip(declare(graph, *tensors), out, strict=True):
                tensors.append(result.set_output(True).set_dim(array.shape).set_stride(array.stride()))
            graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            built[layouts] = graph, tensors, torch.empty(graph.get_workspace_size(), dtype=torch.uint8, device=DEVICE)
        graph, tensors, workspace = built[layouts]
        graph.execute(dict(zip(tensors, arrays)), workspace, handle=HANDLE)

    return run


def normalize(graph, x, scale, epsilon):
    return graph.rmsnorm(cudnn.norm_forward_phase.INFERENCE, x, scale, epsilon=epsilon)[0]


@as_graph
def project(graph, x, scale, epsilon, angles, *weights):
    """Each weight is a matrix for each head, so that the products come out as (1, heads, tokens, head size)."""
    x = normalize(graph, x, scale, epsilon)
    q, k, v = (graph.matmul(x, weight) for weight in weights)
    return graph.rope(q, angles), graph.rope(k, angles), v


@as_graph
def attend(graph, q, keys, values, page_table, new_tokens, all_tokens):
    o, _ = graph.sdpa(
        q,
        keys,
        values,
        generate_stats=False,
        attn_scale=q.get_dim()[3] ** -0.5,
        use_causal_mask_bottom_right=True,
        use_padding_mask=True,
        seq_len_q=new_tokens,
        seq_len_kv=all_tokens,
        paged_attention_k_table=page_table,
        paged_attention_v_table=page_table,
    )
    return [o]


@as_graph
def feed_forward(graph, x, attended, scale, epsilon, output, gate, up, down):
    x = graph.add(x, graph.matmul(attended, output))
    normalized = normalize(graph, x, scale, epsilon)
    hidden = graph.mul(graph.swish(graph.matmul(normalized, gate)), graph.matmul(normalized, up))
    return [graph.add(x, graph.matmul(hidden, down))]


@as_graph
def predict(graph, x, scale, epsilon, weight):
    return [graph.matmul(normalize(graph, x, scale, epsilon), weight)]


def row(norm):
    return norm.weight.view(1, 1, 1, -1)


def matrices(linear, count=1):
    """A linear layer's weight as (1, count, inputs, outputs / count), without a copy."""
    return linear.weight.unflatten(0, (1, count, -1)).mT


class Conversation:
    """One sequence. Of `model` it uses only the weights and the sizes."""

    def __init__(self, model, longest):
        config, pages = model.config, -(-longest // PAGE)
        self.model, self.length = model, 0
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.epsilon = torch.full((1, 1, 1, 1), config.rms_norm_eps)
        angles = torch.outer(torch.arange(longest), model.model.rotary_emb.inv_freq)
        self.angles = angles.repeat(1, 2).view(longest, 1, 1, -1)
        self.cache = torch.empty(config.num_hidden_layers, 2, pages, self.kv_heads, PAGE, config.head_dim)
        self.pages = torch.randperm(pages).tolist()  # a server hands out whichever pages are free
        self.page_table = torch.tensor(self.pages, dtype=torch.int32).view(1, 1, pages, 1)

    def read(self, tokens):
        """Add tokens to the sequence, a page at a time, and return the likeliest next one."""
        while tokens:
            room = PAGE - self.length % PAGE
            x, tokens = self.read_into_page(tokens[:room]), tokens[room:]
        logits = torch.empty(1, 1, 1, self.model.config.vocab_size)
        predict(x[:, :, -1:], row(self.model.model.norm), self.epsilon, matrices(self.model.lm_head), out=[logits])
        return logits.argmax().item()

    def read_into_page(self, tokens):
        start, count = self.length, len(tokens)
        self.length += count
        slots = self.pages[start // PAGE], None, slice(None), slice(start % PAGE, start % PAGE + count)
        angles, lengths = self.angles[start : self.length], torch.tensor([count, self.length], dtype=torch.int32)
        x = self.model.model.embed_tokens.weight[tokens][None, None]
        q, o = torch.empty(2, 1, count, self.heads, self.model.config.head_dim).transpose(2, 3)
        for layer, (keys, values) in zip(self.model.model.layers, self.cache):
            attention, mlp = layer.self_attn, layer.mlp
            weights = map(
                matrices, (attention.q_proj, attention.k_proj, attention.v_proj), (self.heads, *[self.kv_heads] * 2)
            )
            project(x, row(layer.input_layernorm), self.epsilon, angles, *weights, out=[q, keys[slots], values[slots]])
            attend(q, keys, values, self.page_table, *lengths.view(2, 1, 1, 1, 1), out=[o])
            attended, y = o.transpose(1, 2).view(1, 1, count, -1), torch.empty_like(x)
            weights = map(matrices, (attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj))
            feed_forward(x, attended, row(layer.post_attention_layernorm), self.epsilon, *weights, out=[y])
            x = y
        return x


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default=MODEL, help="a Llama model on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=32, help="the most tokens to generate")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(DEVICE)
    torch.set_default_device(DEVICE)
    torch.set_grad_enabled(False)
    chat = [{"role": "user", "content": arguments.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]

    conversation = Conversation(model, len(prompt) + arguments.tokens)
    answer = [conversation.read(prompt)]
    while len(answer) < arguments.tokens and answer[-1] != tokenizer.eos_token_id:
        answer.append(conversation.read(answer[-1:]))
    print(tokenizer.decode(answer, skip_special_tokens=True))

    expected = model.generate(torch.tensor([prompt]), max_new_tokens=arguments.tokens, do_sample=False)
    expected = expected[0, len(prompt) :].tolist()
    print("tokens:      ", *answer)
    print("transformers:", *expected)
    return 0 if answer == expected else 1


if __name__ == "__main__":
    sys.exit(main())
