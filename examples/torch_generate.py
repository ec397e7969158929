"""Generate text with transformers on PyTorch's cuDNN attention backend. Nothing here knows of cudnn-compat.

    cudnn-compat run -- python examples/torch_generate.py

Without `cudnn-compat run`, a torch that has no cuDNN stops with "No available kernel" or "No viable backend".
It prints the tokens beside those of torch's math backend, and fails if they differ.
"""

import argparse
import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
parser.add_argument("--tokens", type=int, default=32)
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(args.model)
model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32, attn_implementation="sdpa").to(device)
chat = [{"role": "user", "content": args.prompt}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")


def generate(backend):
    with sdpa_kernel(backend):
        tokens = model.generate(**prompt.to(device), max_new_tokens=args.tokens, do_sample=False)
    return tokens[0, prompt["input_ids"].shape[1] :].tolist()


on_cudnn, on_math = generate(SDPBackend.CUDNN_ATTENTION), generate(SDPBackend.MATH)
print(tokenizer.decode(on_cudnn))
print("cudnn:", *on_cudnn)
print("math:", *on_math)
sys.exit(on_cudnn != on_math)
