"""A pretend GPU, which lets the GPU path be tested without one."""

from types import SimpleNamespace

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

from mdl_tools.precision import tensors_in

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
RealGenerator = torch.Generator

# These may mix devices, and leave their result where the first argument is.
MIXING = {"copy_", "view_as", "expand_as", "reshape_as", "is_same_size", "_has_compatible_shallow_copy_type"}
JOINING = {"cat", "stack", "concat", "hstack", "vstack", "block_diag", "index_select", "gather"}  # no CPU scalars
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "dot", "einsum", "linear"}
CONVOLUTIONS = {"conv1d", "conv2d", "conv_transpose2d"}
DROPPED_BY_TF32 = 13  # of float32's 23 bits


def storage_of(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def on_gpu(tensor):
    return hasattr(storage_of(tensor), "is_on_pretend_gpu")


def put_on_gpu(*values):
    """The mark is on the memory, so views, parameters and `.data` all follow it."""
    for tensor in tensors_in(values):
        storage_of(tensor).is_on_pretend_gpu = True


def names_gpu(device):
    return torch.device(device).type == "cuda"


def in_tf32(tensor):
    if tensor.dtype != torch.float32 or _functorch.is_functorch_wrapped_tensor(tensor):
        return tensor
    rounded = (tensor.detach().view(torch.int32) >> DROPPED_BY_TF32 << DROPPED_BY_TF32).view(torch.float32)
    return tensor + (rounded - tensor.detach())


class PretendGenerator(RealGenerator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_on_gpu = names_gpu(device)

    @property
    def device(self):
        return GPU if self.is_on_gpu else CPU


class PretendGPU(TorchFunctionMode):
    """Makes "cuda" a device that computes on the CPU, and raises where CUDA would.

    It refuses to mix tensors of two devices, to draw with another device's generator, to give its tensors to NumPy, and
    to multiply matrices of integers. Like cuDNN, it convolves in TF32 unless that is turned off.
    It knows nothing of streams, memory or graphs, and does not look into a backward pass or into other threads.
    """

    operations = 0  # those that ran on the GPU

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name in ("__get__", "__set__"):
            return self.attribute(function, args)
        if name in ("to", "cuda", "cpu", "type_as"):
            return self.move(name, args, kwargs)
        if name == "grad":
            gradients = function(*args, **kwargs)
            put_on_gpu([g for g, wanted in zip(gradients, args[1], strict=True) if on_gpu(wanted)])
            return gradients
        if name == "_parse_to":  # what `Module.to` makes of its arguments
            device, *rest = function(*args, **kwargs)
            return GPU if any(map(on_gpu, tensors_in(args))) else device, *rest
        if name == "backward":
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()

        tensors = tensors_in((*args, *kwargs.values()))
        if kwargs.get("device") is not None:
            return self.create(function, args, kwargs)
        first_decides = name in MIXING or name.startswith("new_")
        gpu = on_gpu(args[0]) if first_decides else name != "tensor" and any(map(on_gpu, tensors))
        self.check_generator(kwargs, gpu)
        if not gpu:
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            gpu = self.check_indexing(*args)
        elif not first_decides:
            self.check_operands(name, tensors)
        if name in CONVOLUTIONS and torch.backends.cudnn.conv.fp32_precision == "tf32":
            args = in_tf32(args[0]), in_tf32(args[1]), *args[2:]
        self.operations += 1
        result = function(*args, **kwargs)
        if name == "new_tensor":
            result = result.clone()
        if gpu:
            put_on_gpu(result)
        return result

    def attribute(self, function, args):
        name, result = getattr(function.__self__, "__name__", ""), function(*args)
        if function.__name__ == "__set__" or not on_gpu(args[0]):
            return result
        put_on_gpu(result)  # such as .grad
        return {"device": GPU, "is_cuda": True, "is_cpu": False}.get(name, result)

    def move(self, name, args, kwargs):
        tensor, *rest = args
        kwargs = dict(kwargs)
        copies = kwargs.pop("copy", False)
        if name in ("cuda", "cpu"):
            gpu, moved = name == "cuda", tensor
        elif rest and isinstance(rest[0], Tensor):
            gpu, moved = on_gpu(rest[0]), tensor.to(rest[0].dtype)
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*rest, **kwargs)
            gpu = on_gpu(tensor) if device is None else names_gpu(device)
            moved = tensor.to(dtype=dtype, memory_format=layout or torch.preserve_format)
        if copies or gpu != on_gpu(tensor):
            moved = moved.clone()
        if gpu:
            put_on_gpu(moved)
        return moved

    def create(self, function, args, kwargs):
        gpu = names_gpu(kwargs["device"])
        self.check_generator(kwargs, gpu)
        made = function(*args, **kwargs | ({"device": CPU} if gpu else {}))
        if function.__name__ in ("as_tensor", "asarray") and gpu != on_gpu(made):
            made = made.clone()
        if gpu:
            put_on_gpu(made)
        return made

    def check_generator(self, kwargs, gpu):
        generator = kwargs.get("generator")
        if generator is not None and names_gpu(generator.device) != gpu:
            raise RuntimeError(f"Expected a '{'cuda' if gpu else 'cpu'}' device type for generator")

    def check_operands(self, name, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first")
        if name in PRODUCTS and not tensors[0].is_floating_point():
            raise RuntimeError(f'"addmm_cuda" not implemented for {tensors[0].dtype}')
        in_place = name.startswith("__i") if name.startswith("__") else name.endswith("_")
        for place, tensor in enumerate(tensors):
            is_scalar = tensor.ndim == 0 and name not in JOINING and not (in_place and place == 0)
            if not on_gpu(tensor) and not is_scalar:
                raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {name}")

    def check_indexing(self, tensor, index, value=None):
        """Indices on the CPU suit any tensor. A slice is written by a copy, which may cross devices."""
        indices = [part for part in tensors_in([index]) if part.ndim or part.dtype == torch.bool]
        if not on_gpu(tensor) and any(map(on_gpu, indices)):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        if indices and isinstance(value, Tensor) and value.ndim and on_gpu(value) != on_gpu(tensor):
            raise RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu in index_put_")
        return on_gpu(tensor)


def plugged_in(patch, count=1):
    """A context in which the machine has pretend GPUs. Steps take the captured path there, but are not compiled.

    `patch` is `setattr`, or monkeypatch's. `is_available` stays as it is, or optimizers would look for a real stream.
    """
    patch(torch.cuda, "device_count", lambda: count)
    patch(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid=device.index, name="pretend"))
    patch(torch.cuda, "is_bf16_supported", lambda **_: False)
    patch(torch.cuda, "set_device", lambda device: None)
    patch(torch.cuda, "manual_seed_all", lambda seed: None)
    patch(torch, "Generator", PretendGenerator)
    patch(torch, "compile", lambda step, **_: step)
    patch(torch.compiler, "cudagraph_mark_step_begin", lambda: None)  # it imports Inductor, which takes a second
    return PretendGPU()
