"""Why an image was not graded, and what that means for its exam."""

from enum import StrEnum


class Outcome(StrEnum):
    """What became of an image that has no grade."""

    POOR_VIEW = "poor-view"  # Harmless while its eye has enough good views, and more good than poor.
    IRIS_VIEW = "iris-view"  # Harmless, but a second one in an eye may be a retina without vessels.
    NEEDS_READER = "needs-reader"  # A person could read it, and the model cannot. The exam is at least `review`.
    UNREAD = "unread"  # Nobody can read it, or it never arrived whole. The exam is at least `incomplete`.


class Refusal(StrEnum):
    """Why an image was not graded. The values are few and fixed, so they can label a metric."""

    UNDECODABLE = "undecodable"
    VIDEO = "video"
    OVER_LIMIT = "over-limit"
    FAILED = "failed"  # The fault is ours, or undetermined.
    TOO_SMALL = "too-small"
    GREYSCALE = "greyscale"
    WRONG_COLOUR = "wrong-colour"
    NOT_INFANT_FUNDUS = "not-infant-fundus"  # Unlike the photographs that the model knows.
    BLURRED = "blurred"
    DARK = "dark"
    GLARE = "glare"
    HAZY = "hazy"
    POOR = "poor-quality"
    DAMAGED = "damaged"
    NOT_RECEIVED = "not-received"
    UNSUPPORTED = "unsupported"
    IN_DOCUMENT = "in-document"
    SEVERAL_FIELDS = "several-fields"
    EXTERNAL_VIEW = "external-view"
    NO_VESSELS = "no-vessels"

    @property
    def outcome(self) -> Outcome:
        """What this refusal means for the exam. One that `_OUTCOMES` does not list is unread, and blocks `routine`."""
        for outcome, refusals in _OUTCOMES.items():
            if self in refusals:
                return outcome
        return Outcome.UNREAD

    @property
    def blocks_routine(self) -> bool:
        """Whether one such image is enough to keep an exam from being `routine`, since it may show anything."""
        return self.outcome not in (Outcome.POOR_VIEW, Outcome.IRIS_VIEW)

    @property
    def label(self) -> str:
        """The reason in a word or two."""
        label, _ = _WORDS[self]
        return label

    @property
    def text(self) -> str:
        """The reason, with what to do about it."""
        _, text = _WORDS[self]
        return text


_OUTCOMES = {
    Outcome.POOR_VIEW: {Refusal.BLURRED, Refusal.DARK, Refusal.GLARE, Refusal.HAZY, Refusal.POOR},
    Outcome.IRIS_VIEW: {Refusal.NO_VESSELS, Refusal.EXTERNAL_VIEW},
    Outcome.NEEDS_READER: {
        Refusal.VIDEO,
        Refusal.GREYSCALE,
        Refusal.WRONG_COLOUR,
        Refusal.TOO_SMALL,
        Refusal.NOT_INFANT_FUNDUS,
        Refusal.SEVERAL_FIELDS,
        Refusal.IN_DOCUMENT,
        Refusal.UNSUPPORTED,
    },
}

# Each refusal's label and text.
# Only a poor view calls for another photograph, and only a lost one for the same file again.
_WORDS = {
    Refusal.BLURRED: ("blurred", "Blurred; refocus, check the coupling gel and retake"),
    Refusal.DARK: ("too dark", "Too dark; raise the light, check dilation and retake"),
    Refusal.GLARE: ("with glare", "Glare; lower the light, centre the lens and retake"),
    Refusal.HAZY: ("hazy", "Hazy; clean the lens, check the coupling gel and retake"),
    Refusal.POOR: ("too poor", "Too poor to grade; check focus, light and contact, and retake"),
    Refusal.NO_VESSELS: ("without retinal vessels", "No retinal vessels in view, as in an iris view"),
    Refusal.EXTERNAL_VIEW: ("external", "An external view, as its header says"),
    Refusal.VIDEO: ("video", "Video is not graded; export still frames"),
    Refusal.GREYSCALE: ("greyscale", "The image is not in colour; export it in colour"),
    Refusal.WRONG_COLOUR: ("oddly coloured", "The colours are not those of a retina; check the export settings"),
    Refusal.TOO_SMALL: ("too small", "The image is too small to grade; export it at full size"),
    Refusal.NOT_INFANT_FUNDUS: ("unfamiliar", "Unlike the infant retinas that the model knows; it must be read by eye"),
    Refusal.SEVERAL_FIELDS: ("with several fields", "The picture holds several fields; export each on its own"),
    Refusal.IN_DOCUMENT: ("in a document", "Photographs inside a document are not graded; export them as images"),
    Refusal.UNSUPPORTED: ("of an unsupported kind", "This kind of file is not graded; export DICOM, JPEG or PNG"),
    Refusal.UNDECODABLE: ("undecodable", "The exported file cannot be decoded; export it uncompressed or as JPEG"),
    Refusal.DAMAGED: ("damaged", "The exported picture is cut short or partly filled in; make a new export"),
    Refusal.OVER_LIMIT: ("over the size limit", "The export is over the size limit; export fewer or smaller images"),
    Refusal.NOT_RECEIVED: ("lost in transfer", "The image was refused or cut off in transfer; send it again"),
    Refusal.FAILED: ("failed in grading", "Grading failed on this image; it must be read by eye"),
}
