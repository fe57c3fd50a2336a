"""An encoder and a decoder that were trained elsewhere, taken as they are."""
