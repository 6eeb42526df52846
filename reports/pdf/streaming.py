"""A canvas that writes each page's content and pictures when the page ends.

reportlab's own keeps them all, and copies them twice more to save, so a long report takes several times its size.
"""

from io import BytesIO
from typing import Any

from reportlab.pdfbase import pdfdoc
from reportlab.pdfgen.canvas import Canvas


class StreamingCanvas(Canvas):
    def __init__(self, **options: Any) -> None:
        super().__init__(None, **options)
        self._file = BytesIO()
        self._file.write(b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n")
        self._looked_at = 0  # Objects are numbered from 1 as they are made.
        self._doc.format = self._finish

    def showPage(self) -> None:
        super().showPage()
        document, page = self._doc, self._doc.Pages.pages[-1]
        content = pdfdoc.PDFStream(content=page.stream, filters=[pdfdoc.PDFZCompress])
        page.Contents, page.stream = document.Reference(content), None
        while self._looked_at < len(document.numberToId):
            self._looked_at += 1
            name = document.numberToId[self._looked_at]
            written = document.idToObject[name]
            if isinstance(written, pdfdoc.PDFStream | pdfdoc.PDFImageXObject):
                self._write(name)
                # A later page that draws it again needs its name and size, but not its bytes.
                written.content = written.streamContent = None

    def _write(self, name: str) -> None:
        document = self._doc
        document.idToOffset[name] = self._file.tell()
        self._file.write(pdfdoc.PDFIndirectObject(name, document.idToObject[name]).format(document))

    def _finish(self) -> bytes:
        """The remaining objects and the index, for `getpdfdata`."""
        document, names = self._doc, list[str]()
        while len(names) < len(document.numberToId):  # Writing one object can make more.
            names.append(document.numberToId[len(names) + 1])
            if names[-1] not in document.idToOffset:
                self._write(names[-1])
        index = pdfdoc.PDFCrossReferenceTable()
        index.addsection(0, names)
        roots = {"Root": document.Reference(document.Catalog), "Info": document.Reference(document.info)}
        trailer = pdfdoc.PDFTrailer(startxref=self._file.tell(), Size=len(names) + 1, ID=document.ID(), **roots)
        self._file.write(index.format(document) + trailer.format(document))
        self._file.write(b"\n" * (self._file.tell() % 2))  # DICOM wants an even length, and padding later would copy.
        with self._file:  # The canvas refers to itself, and would hold the bytes until a full collection.
            return self._file.getvalue()
