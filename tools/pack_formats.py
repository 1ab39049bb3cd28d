"""Round one matrix to a published quantised format, and lay it out as that format's files do.

Rounding is to nearest. The real methods choose better codes, but store them in the same way.
"""

import zlib
from dataclasses import dataclass
from typing import Literal

import torch

Method = Literal["awq", "gptq", "fp8", "compressed-tensors"]
Tensors = dict[str, torch.Tensor]

WHOLE = -1
LARGEST_FP8 = 448.0
SMALLEST_SCALE = 1e-5
AWQ_OUTPUT_OF_NIBBLE = [0, 2, 4, 6, 1, 3, 5, 7]
# The other projections of a block all read its input, and so share an order of columns.
OUTPUT_PROJECTIONS = ("o_proj", "out_proj", "down_proj")


@dataclass(frozen=True)
class Scheme:
    method: Method
    bits: int = 4
    is_fp8: bool = False
    group_size: int = 128  # columns, or WHOLE
    group_rows: int = 1  # or WHOLE; above 1 only for FP8
    symmetric: bool = True
    act_order: bool = False
    order_seed: int = 0
    gptq_version: int = 1


@dataclass(frozen=True)
class Rounded:
    """weight = (codes - zeros) * scales, where the last two have an entry for each group."""

    codes: torch.Tensor  # [rows, columns], uint8 or FP8
    scales: torch.Tensor  # [row groups, column groups], in the type that is stored
    zeros: torch.Tensor  # the same shape, uint8
    group_of_row: torch.Tensor
    group_of_column: torch.Tensor

    def spread(self, groups: torch.Tensor) -> torch.Tensor:
        return groups.float()[self.group_of_row][:, self.group_of_column]

    def decoded(self) -> torch.Tensor:
        return (self.codes.float() - self.spread(self.zeros)) * self.spread(self.scales)


def column_order(module: str, columns: int, seed: int) -> torch.Tensor:
    """Random, where GPTQ sorts the columns by the size of their activations."""
    block, _, leaf = module.rpartition(".")
    key = f"{seed} {block} {leaf in OUTPUT_PROJECTIONS}"
    return torch.randperm(
        columns, generator=torch.Generator().manual_seed(zlib.crc32(key.encode()))
    )


def round_matrix(
    module: str, weight: torch.Tensor, scheme: Scheme, scale_dtype: torch.dtype
) -> Rounded:
    rows, columns = weight.shape
    height = rows if scheme.group_rows == WHOLE else scheme.group_rows
    width = columns if scheme.group_size == WHOLE else scheme.group_size
    weight = in_order = weight.float()
    group_of_row = torch.arange(rows, device=weight.device) // height
    group_of_column = torch.arange(columns, device=weight.device) // width
    if scheme.act_order:
        order = column_order(module, columns, scheme.order_seed).to(weight.device)
        in_order, group_of_column = weight[:, order], group_of_column[order.argsort()]

    padded = torch.nn.functional.pad(in_order, (0, -columns % width, 0, -rows % height))
    groups = padded.reshape(padded.shape[0] // height, height, -1, width)
    lowest, highest = groups.amin((1, 3)).clamp(max=0), groups.amax((1, 3)).clamp(min=0)
    largest_code = 2**scheme.bits - 1
    if scheme.is_fp8:
        steps = torch.maximum(-lowest, highest) / LARGEST_FP8
    elif scheme.symmetric:
        steps = 2 * torch.maximum(-lowest, highest) / largest_code
    else:
        steps = (highest - lowest) / largest_code
    scales = steps.clamp(min=SMALLEST_SCALE).to(scale_dtype)
    if scheme.symmetric:
        zeros = torch.full_like(lowest, 0 if scheme.is_fp8 else 2 ** (scheme.bits - 1))
    else:
        zeros = (-lowest / scales.float()).round().clamp(0, largest_code)

    grid = Rounded(weight, scales, zeros.to(torch.uint8), group_of_row, group_of_column)
    exact = weight / grid.spread(scales)
    if scheme.is_fp8:
        codes = exact.clamp(-LARGEST_FP8, LARGEST_FP8).to(torch.float8_e4m3fn)
    else:
        codes = (exact.round() + grid.spread(zeros)).clamp(0, largest_code).to(torch.uint8)
    return Rounded(codes, scales, grid.zeros, group_of_row, group_of_column)


def to_words(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """Packs each row into int32, with the first code in the lowest bits."""
    codes = torch.nn.functional.pad(codes, (0, -codes.shape[1] % (32 // bits)))
    if bits == 4:
        codes = codes[:, 0::2] | (codes[:, 1::2] << 4)
    return codes.flatten().view(torch.int32).view(codes.shape[0], -1)


def pack_awq(rounded: Rounded) -> Tensors:
    def interleaved_words(codes: torch.Tensor) -> torch.Tensor:
        runs = codes.T.reshape(codes.shape[1], -1, 8)
        return to_words(runs[..., AWQ_OUTPUT_OF_NIBBLE].flatten(1), 4)

    return {
        "qweight": interleaved_words(rounded.codes),
        "qzeros": interleaved_words(rounded.zeros),
        "scales": rounded.scales.T,
    }


def pack_gptq(rounded: Rounded, scheme: Scheme) -> Tensors:
    zeros = to_words(rounded.zeros.T, scheme.bits)
    if scheme.gptq_version == 1:
        zeros = zeros - (0x11111111 if scheme.bits == 4 else 0x01010101)
    return {
        "qweight": to_words(rounded.codes, scheme.bits).T,
        "qzeros": zeros,
        "scales": rounded.scales.T,
        "g_idx": rounded.group_of_column.int(),
    }


def pack_fp8(rounded: Rounded, scheme: Scheme) -> Tensors:
    """For quant_method fp8, whose activations have a fixed scale where weights have just one."""
    if scheme.group_rows == WHOLE:
        return {
            "weight": rounded.codes,
            "weight_scale": rounded.scales.reshape(()),
            "input_scale": torch.tensor(0.05),
        }
    name = "weight_scale" if scheme.group_size == WHOLE else "weight_scale_inv"
    return {"weight": rounded.codes, name: rounded.scales}


def pack_compressed_tensors(rounded: Rounded, scheme: Scheme) -> Tensors:
    """Its codes and zeros are signed, and stored plus half their range: as ours are."""
    tensors = {"weight_scale": rounded.scales[0] if scheme.group_rows == WHOLE else rounded.scales}
    if scheme.is_fp8:
        return tensors | {"weight": rounded.codes}
    tensors["weight_packed"] = to_words(rounded.codes, scheme.bits)
    tensors["weight_shape"] = torch.tensor(rounded.codes.shape)
    if not scheme.symmetric:
        tensors["weight_zero_point"] = to_words(rounded.zeros.T, scheme.bits).T
    if scheme.act_order:
        tensors["weight_g_idx"] = rounded.group_of_column.int()
    return tensors


def pack_matrix(module: str, weight: torch.Tensor, scheme: Scheme) -> tuple[Tensors, Rounded]:
    """The tensors to store, by their full names, and what they stand for."""
    scale_dtype = {"awq": torch.float16, "gptq": torch.float16, "fp8": torch.float32}
    rounded = round_matrix(module, weight, scheme, scale_dtype.get(scheme.method, weight.dtype))
    if scheme.method == "awq":
        if weight.shape[0] % 8:
            raise ValueError(f"{module} has {weight.shape[0]} outputs, but AWQ packs them by 8")
        tensors = pack_awq(rounded)
    elif scheme.method == "gptq":
        tensors = pack_gptq(rounded, scheme)
    elif scheme.method == "fp8":
        tensors = pack_fp8(rounded, scheme)
    else:
        tensors = pack_compressed_tensors(rounded, scheme)
    return {f"{module}.{leaf}": tensor for leaf, tensor in tensors.items()}, rounded
