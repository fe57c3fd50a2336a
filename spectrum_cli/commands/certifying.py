"""`certify`."""

from contextlib import nullcontext

import spectrum_studies
from spectrum_cli import output
from spectrum_cli.inputs import files_read
from spectrum_cli.options.models import Certify
from spectrum_cli.progress import progress_bar
from spectrum_core.files import require_apart
from spectrum_core.pages import claimed_page


def certify(options: Certify) -> None:
    if page := options.report:
        require_apart(page, files_read(options.checkpoint, options))
    with claimed_page(page, options.overwrite) if page else nullcontext():
        with progress_bar("Certifying") as observer:
            certificate = spectrum_studies.certify(
                options.checkpoint,
                options.data_options,
                options.split,
                delta=options.delta,
                nearest=options.nearest,
                observer=observer,
                **options.loading,
            )
        output.show(options.json, certificate, certificate.blocks())
        if page:
            certificate.write_page(page, overwrite=True)
