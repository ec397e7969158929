"""A pretrained ResNet-18 as cuDNN graphs: the logits of the whole network, and the gradients of one block.

    pip install torch huggingface_hub safetensors
    cudnn-compat run -- python examples/resnet18.py [--weights model.safetensors]

Each result is compared with PyTorch in float64. The exit status is 1 if any differs.
"""

import argparse
import functools
import sys

import cudnn
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

MODEL = "timm/resnet18.a1_in1k"
BLOCKS = [f"layer{layer}.{place}" for layer in (1, 2, 3, 4) for place in (0, 1)]
TRAINED_BLOCK = "layer2.0"
EPSILON = 1e-5
TOLERANCE = 1e-4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def stride_of(block, weights):
    return 2 if f"{block}.downsample.0.weight" in weights else 1


class Network:
    """A graph in float32, and the arrays that are bound to it."""

    def __init__(self, handle, weights):
        single = cudnn.data_type.FLOAT
        self.graph = cudnn.pygraph("resnet18", single, single, single, handle=handle)
        self.handle, self.weights, self.arrays = handle, weights, {}

    def bind(self, array):
        array = array.reshape(1, -1, 1, 1) if array.dim() == 1 else array
        array = array.to(DEVICE).contiguous(memory_format=torch.channels_last)
        tensor = self.graph.tensor(array.shape, array.stride())
        self.arrays[tensor] = array
        return tensor

    def scalar(self, value):
        tensor = self.graph.tensor((1, 1, 1, 1), (1, 1, 1, 1), is_pass_by_value=True)
        self.arrays[tensor] = torch.full((1, 1, 1, 1), value)
        return tensor

    def parameter(self, name):
        return self.bind(self.weights[name])

    def window(self, name, stride):
        return {"padding": [self.weights[name].shape[-1] // 2] * 2, "stride": [stride] * 2, "dilation": [1, 1]}

    def run(self, results):
        """Build and execute the graph, and return the values of the tensors in `results`."""
        for tensor in results.values():
            tensor.set_output(True)
        self.graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        for tensor in results.values():
            self.arrays[tensor] = torch.empty_strided(tensor.get_dim(), tensor.get_stride(), device=DEVICE)
        workspace = torch.empty(self.graph.get_workspace_size(), dtype=torch.uint8, device=DEVICE)
        self.graph.execute(self.arrays, workspace, handle=self.handle)
        return {name: self.arrays[tensor].cpu() for name, tensor in results.items()}


def classify(net, images):
    g = net.graph

    def conv_norm(x, conv, norm, stride=1):
        y = g.conv_fprop(x, net.parameter(f"{conv}.weight"), **net.window(f"{conv}.weight", stride))
        mean, scale, bias = (net.parameter(f"{norm}.{part}") for part in ("running_mean", "weight", "bias"))
        inverse_deviation = net.bind((net.weights[f"{norm}.running_var"] + EPSILON).rsqrt())
        return g.batchnorm_inference(y, mean, inverse_deviation, scale, bias)

    def max_pool(x, channels):
        """NVIDIA's Python API has no pooling, so a one-hot filter picks each place of the window. x is not negative."""
        picks = [net.bind(row.reshape(1, 1, 3, 3).repeat(channels, 1, 1, 1)) for row in torch.eye(9)]
        shifted = [g.conv_fprop(x, pick, padding=[1, 1], stride=[2, 2], dilation=[1, 1]) for pick in picks]
        return functools.reduce(g.max, shifted)

    x = max_pool(g.relu(conv_norm(net.bind(images), "conv1", "bn1", 2)), len(net.weights["conv1.weight"]))
    for block in BLOCKS:
        stride = stride_of(block, net.weights)
        y = g.relu(conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv_norm(y, f"{block}.conv2", f"{block}.bn2")
        skip = x if stride == 1 else conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = g.relu(g.add(y, skip))
    classifier = net.weights["fc.weight"][..., None, None]
    pooled = g.reduction(x, cudnn.reduction_mode.AVG).set_dim([len(images), classifier.shape[1], 1, 1])
    logits = g.conv_fprop(pooled, net.bind(classifier), padding=[0, 0], stride=[1, 1], dilation=[1, 1])
    return net.run({"logits": g.bias(logits, net.parameter("fc.bias"))})


def train_block(net, features, target):
    """The gradients of half the squared distance between the block's output and the target."""
    g, block, gradients = net.graph, TRAINED_BLOCK, {}

    def conv_norm(x, x_dims, conv, norm, stride):
        """Returns the output, and a function that takes its gradient to that of x."""
        conv, norm = f"{block}.{conv}.weight", f"{block}.{norm}"
        w, window = net.parameter(conv), net.window(conv, stride)
        scale, bias = net.parameter(f"{norm}.weight"), net.parameter(f"{norm}.bias")
        running = net.parameter(f"{norm}.running_mean"), net.parameter(f"{norm}.running_var")
        z = g.conv_fprop(x, w, **window)
        y, mean, inverse_deviation, *_ = g.batchnorm(z, scale, bias, *running, net.scalar(EPSILON), net.scalar(0.1))

        def backward(dy):
            dz, *of_norm = g.batchnorm_backward(dy, z, scale, mean, inverse_deviation)
            gradients[f"{norm}.weight"], gradients[f"{norm}.bias"] = of_norm
            gradients[conv] = g.conv_wgrad(x, dz, **window).set_dim(w.get_dim())
            return g.conv_dgrad(dz, w, **window).set_dim(x_dims)

        return y, backward

    x = net.bind(features)
    first, first_backward = conv_norm(x, features.shape, "conv1", "bn1", 2)
    second, second_backward = conv_norm(g.relu(first), target.shape, "conv2", "bn2", 1)
    skip, skip_backward = conv_norm(x, features.shape, "downsample.0", "downsample.1", 2)
    total = g.add(second, skip)
    d_total = g.relu_backward(g.sub(g.relu(total), net.bind(target)), total)
    d_first = g.relu_backward(second_backward(d_total), first)
    gradients["features"] = g.add(first_backward(d_first), skip_backward(d_total))
    return net.run(gradients)


def torch_conv_norm(weights, x, conv, norm, stride=1, training=False):
    w = weights[f"{conv}.weight"]
    running = (None, None) if training else (weights[f"{norm}.running_mean"], weights[f"{norm}.running_var"])
    y = F.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2)
    return F.batch_norm(y, *running, weights[f"{norm}.weight"], weights[f"{norm}.bias"], training, eps=EPSILON)


def torch_block(weights, x, block, training=False):
    stride = stride_of(block, weights)
    y = torch_conv_norm(weights, x, f"{block}.conv1", f"{block}.bn1", stride, training).relu()
    y = torch_conv_norm(weights, y, f"{block}.conv2", f"{block}.bn2", 1, training)
    if stride > 1:
        x = torch_conv_norm(weights, x, f"{block}.downsample.0", f"{block}.downsample.1", stride, training)
    return (y + x).relu()


def torch_results(weights, images):
    """The logits and gradients, and the input and target of the block that is trained."""
    weights = {name: value.double() for name, value in weights.items()}
    x = F.max_pool2d(torch_conv_norm(weights, images.double(), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in BLOCKS:
        x, before = torch_block(weights, x, block), x
        if block == TRAINED_BLOCK:
            features, target = before.float(), torch.rand(x.shape)
    logits = F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])
    leaves = {name: value for name, value in weights.items() if name.startswith(TRAINED_BLOCK)}
    leaves = {name: value.requires_grad_() for name, value in leaves.items() if name.endswith(("weight", "bias"))}
    leaves["features"] = features.double().requires_grad_()
    ((torch_block(weights, leaves["features"], TRAINED_BLOCK, training=True) - target).square().sum() / 2).backward()
    return {"logits": logits, **{name: leaf.grad for name, leaf in leaves.items()}}, features, target


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--weights", help=f"a safetensors file; by default that of {MODEL} on Hugging Face")
    path = parser.parse_args().weights
    if path is None:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(MODEL, "model.safetensors")
    weights = load_file(path)
    torch.manual_seed(0)
    images = F.interpolate(torch.randn(2, 3, 14, 14), 224, mode="bicubic")
    expected, features, target = torch_results(weights, images)

    handle = cudnn.create_handle()
    results = classify(Network(handle, weights), images) | train_block(Network(handle, weights), features, target)
    print("classes:", results["logits"].argmax(1).flatten().tolist(), "PyTorch:", expected["logits"].argmax(1).tolist())
    errors = {name: (results[name].reshape(want.shape) - want).norm() / want.norm() for name, want in expected.items()}
    for name, error in errors.items():
        print(f"{name if name == 'logits' else f'gradient of {name}':45} relative error {error:.1e}")
    return 0 if all(error < TOLERANCE for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
