"""`demo`: the other commands, in the order in which a newcomer meets them."""

from spectrum_cli.commands.comparing import compare
from spectrum_cli.commands.measuring import measure
from spectrum_cli.commands.sweeping import sweep
from spectrum_cli.commands.training import train_vae
from spectrum_cli.options.models import Demo, Measure, TrainVAE
from spectrum_cli.options.studies import Compare, Sweep
from spectrum_cli.output import print_blocks
from spectrum_core.pages import Text

SWEEP_GRID = [["views", "L+light,R+light"], ["beta", "0", "0.3", "1"]]
FULL_SIZES = [["epochs", "15"], ["latent-dim", "4", "8", "16"]]
QUICK_SAMPLES = 200
QUICK_SIZES = [["epochs", "1"], ["latent-dim", "4"], ["train-size", str(QUICK_SAMPLES)]]


def demo(options: Demo) -> None:
    out, device = options.out, options.device
    print_blocks([Text("1. A neural Spectrum VAE on 8×8 digits, and the box model as its baseline", strong=True)])
    sizes = {"epochs": 1, "train_size": QUICK_SAMPLES} if options.quick else {}
    shared = {"data": "digits", "device": device, "resume": True, **sizes}
    box_model = TrainVAE.from_values(shared | {"model": "box", "out": out / "vae"})
    neural = TrainVAE.from_values(shared | {"model": "neural", "out": out / "neural"})
    for config in (neural, box_model):
        train_vae(config)
    page = out / "vae" / "report.html"
    checkpoints = [config.out / "ckpt.pt" for config in (neural, box_model)]
    measure(Measure(checkpoints=checkpoints, report=page, device=device, overwrite=options.overwrite))
    print_blocks([Text(f"The page, with a picture of each pattern: {page}")])

    print_blocks([Text("\n2. Classifiers on each digit's left and right half: patterns against the gap", strong=True)])
    grid = [*SWEEP_GRID, *(QUICK_SIZES if options.quick else FULL_SIZES)]
    sweep(Sweep(data="digits", out=out / "classifiers", grid=grid, device=device))
    compare(Compare(folders=[out / "classifiers"], out=out / "comparison", device=device, overwrite=options.overwrite))
