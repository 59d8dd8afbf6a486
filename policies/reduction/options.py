"""The switches and thresholds of the reduction passes. The defaults are the lossless passes alone."""

from pydantic import Field

from trimtab.policies.options import Options


class LosslessOptions(Options):
    enabled: bool = True


class JsonOptions(LosslessOptions):
    tables: bool = True


class SearchPathOptions(LosslessOptions):
    enabled: bool = False  # `path:12` can then no longer be copied from one line
    min_saved_chars: int = Field(default=60, ge=1, description="The least that a heading must save.")


class RepeatOptions(LosslessOptions):
    min_lines: int = Field(default=4, ge=2)


class LineNumberOptions(LosslessOptions):
    enabled: bool = False  # the one pass that touches a file read, though only its margin


class OmittingOptions(Options):
    enabled: bool = False
    min_chars: int = Field(default=2_000, ge=1, description="The least size, after the lossless passes, to act on.")


class ShorteningOptions(OmittingOptions):
    min_chars: int = Field(default=24_000, ge=1, description="The least size, after the lossless passes, to act on.")
    keep_chars: int = Field(default=12_000, ge=200, description="About how much to keep, errors aside.")


class ReductionOptions(Options):
    """One table for each pass, under the name of the pass."""

    wrappers: LosslessOptions = LosslessOptions()
    terminal: LosslessOptions = LosslessOptions()
    html: OmittingOptions = OmittingOptions()
    blobs: OmittingOptions = OmittingOptions()
    long_json: ShorteningOptions = ShorteningOptions()
    long_diff: ShorteningOptions = ShorteningOptions()
    long_search: ShorteningOptions = ShorteningOptions()
    long_log: ShorteningOptions = ShorteningOptions()
    compact_json: JsonOptions = JsonOptions()
    search_paths: SearchPathOptions = SearchPathOptions()
    repeats: RepeatOptions = RepeatOptions()
    line_numbers: LineNumberOptions = LineNumberOptions()
