import os
import subprocess
import sys
from pathlib import Path

import pytest

from hipdnn_core import DeviceKind

EXAMPLE = Path(__file__).parents[2] / "examples" / "language_model.py"


def check_greedy_tokens(count, *arguments, **environment):
    command = [sys.executable, "-m", "cudnn_compat", "run", "--", sys.executable, EXAMPLE, "--tokens", str(count)]
    run = subprocess.run(
        [*command, *arguments], capture_output=True, text=True, timeout=280, env=os.environ | environment
    )
    assert run.returncode == 0, run.stdout + run.stderr
    ours, theirs = (line.split()[1:] for line in run.stdout.splitlines()[-2:])
    assert ours == theirs
    assert len(ours) == count
    return ours


@pytest.mark.slow
def test_greedy_tokens_are_those_of_transformers():
    check_greedy_tokens(24)  # decoding crosses from one page into the next


@pytest.mark.slow
def test_a_small_random_model_on_the_gpu_engine(device, tmp_path):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({str(number): number for number in range(64)}, unk_token="0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template="{{ messages[0].content }}").save_pretrained(tmp_path)
    sizes = {"hidden_size": 96, "intermediate_size": 64, "num_attention_heads": 3, "num_key_value_heads": 1}
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=64, num_hidden_layers=2, initializer_range=0.2, eos_token_id=None, **sizes)
    LlamaForCausalLM(config).save_pretrained(tmp_path)

    name = "gpu" if device.kind is DeviceKind.GPU else f"interpreter:{device.target.arch}"
    tokens = check_greedy_tokens(8, " ".join(map(str, range(3, 15))), "--model", tmp_path, HIPDNN_DEVICE=name)
    assert len(set(tokens)) > 3
