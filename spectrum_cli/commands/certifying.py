"""`certify`."""

from itertools import chain

from mdl_tools.errors import require
from spectrum_cli import output
from spectrum_cli.options.models import Certify
from spectrum_cli.progress import progress_bar
from spectrum_core.checkpoint import checkpoint_file, load_checkpoint
from spectrum_core.data.readers import files_of
from spectrum_core.data.sources import remembered_options
from spectrum_core.files import claimed, require_apart
from spectrum_studies import certification
from spectrum_studies.certificate import Certificate


def certify(options: Certify) -> None:
    if (page := options.report) is None:
        _certify_and_show(options)
        return
    require(page.suffix in (".html", ".htm") and not page.is_dir(), "--report takes a file that ends in .html")
    sources = options.data, options.training_data, load_checkpoint(options.checkpoint).data["source"]
    data_files = (files_of(source, options.data_root, options.label) for source in sources if source)
    require_apart(page, chain([checkpoint_file(options.checkpoint)], *data_files))
    with claimed(page):
        _certify_and_show(options).write_page(page)


def _certify_and_show(options: Certify) -> Certificate:
    training_data = None
    if options.training_data is not None:
        training_data = remembered_options(load_checkpoint(options.checkpoint), options.training_data)
    with progress_bar("Certifying") as observer:
        certificate = certification.certify(
            options.checkpoint,
            options.data_options,
            options.split,
            training_data=training_data,
            delta=options.delta,
            nearest=options.nearest,
            device=options.device,
            encoder=options.encoder,
            decoder=options.decoder,
            observer=observer,
        )
    output.show(options.json, certificate, certificate.blocks())
    return certificate
