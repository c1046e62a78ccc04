"""The checkpoint that Li et al. 2020 released: four PyTorch files, one for each module."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from desc3d.interfaces import Importer, InputError
from desc3d_plugins.importers._checkpoints import read_checkpoint

# For each of their modules, a tensor that only it has.
_MARKS = {"renderer": "rho", "cnn": "layer1.conv.weight", "pool": "attn.0.weight", "embed": "0.weight"}


class MultiviewCheckpoint(Importer):
    """`net_renderer_16.pth`, `net_cnn_16.pth`, `net_pool_16.pth` and `net_embed_16.pth`."""

    pipeline = "multiview-paper"

    @classmethod
    def recognises(cls, files: Sequence[Path]) -> bool:
        return any(file.suffix.lower() == ".pth" for file in files)

    def weights(self, files: Sequence[Path]) -> dict[str, Tensor]:
        found: dict[str, tuple[Path, dict[str, Tensor]]] = {}
        for file in (file for file in files if file.suffix.lower() == ".pth"):
            tensors = read_checkpoint(file)
            for module in (module for module, mark in _MARKS.items() if mark in tensors):
                if module in found:
                    raise InputError(
                        f"{found[module][0]} and {file} both hold the {module}; name one epoch's four files."
                    )
                found[module] = file, tensors
        if missing := [module for module in _MARKS if module not in found]:
            raise InputError(f"The checkpoint lacks its {' and '.join(f'net_{module}' for module in missing)} file.")
        renderer, cnn, pool, embed = (found[module][1] for module in _MARKS)
        try:
            return {
                **{f"renders_0.{name}": renderer[name] for name in ("rho", "phi", "theta", "up")},
                # Instance norm cancels the convolutions' biases.
                **{f"l2net_0.convolutions.{i}.weight": cnn[f"layer{i + 1}.conv.weight"] for i in range(6)},
                **{f"softview_0.attention.{name.removeprefix('attn.')}": value for name, value in pool.items()},
                "embedding_0.linear.weight": embed["0.weight"].flatten(1),
                "embedding_0.linear.bias": embed["0.bias"],
            }
        except KeyError as error:
            raise InputError(f"The checkpoint lacks the tensor {error}.") from error
