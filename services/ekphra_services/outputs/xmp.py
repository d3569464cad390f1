"""The description and the tags of an XMP sidecar. All else in it, such as ratings and edits, stays as it is."""

from collections.abc import Collection, Sequence
from pathlib import Path
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from ekphra_services.outputs.rows import printable

RDF, DC = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://purl.org/dc/elements/1.1/"
XMLNS = "http://www.w3.org/2000/xmlns/"
EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{RDF}">
  <rdf:Description rdf:about=""/>
 </rdf:RDF>
</x:xmpmeta>""".encode()


def is_xmp(path: Path) -> bool:
    return path.suffix.lower() == ".xmp"


class Xmp:
    def __init__(self, content: bytes) -> None:
        try:
            self._document = minidom.parseString(content.strip(b"\0 \r\n") or EMPTY)
        except (ExpatError, LookupError, RecursionError) as error:
            raise ValueError(f"it isn't XML: {error}") from error
        roots = self._document.getElementsByTagNameNS(RDF, "RDF")
        if self._document.doctype or not roots:
            raise ValueError("it isn't XMP")
        self._root = roots[0]

    @property
    def description(self) -> str:
        if item := self._default_item():
            return _text(item)
        plain = [_text(one) for one in self._properties("description")]
        return next(filter(None, [*plain, *(one.getAttributeNS(DC, "description") for one in self._resources())]), "")

    @property
    def tags(self) -> list[str]:
        return [_text(item) for item in self._items("subject")]

    def describe(self, text: str) -> None:
        """Descriptions in other languages stay."""
        if item := self._default_item():
            _remove(item)
        for resource in self._resources():
            if resource.hasAttributeNS(DC, "description"):
                resource.removeAttributeNS(DC, "description")
        if text:
            item, alternatives = self._item(text), self._container("description", "Alt")
            item.setAttribute("xml:lang", "x-default")
            alternatives.insertBefore(item, alternatives.firstChild)

    def retag(self, old: Collection[str], new: Sequence[str]) -> list[str]:
        """Return those of the new tags that it lacked."""
        for item in self._items("subject"):
            if _text(item) in old:
                _remove(item)
        added = [tag for tag in dict.fromkeys(new) if tag not in self.tags]
        for tag in added:
            self._container("subject", "Bag").appendChild(self._item(tag))
        return added

    def __bytes__(self) -> bytes:
        return "".join(f"{node.toxml()}\n" for node in self._document.childNodes).encode()

    def _resources(self) -> list[minidom.Element]:
        return _children(self._root, RDF, "Description")

    def _properties(self, name: str) -> list[minidom.Element]:
        return [one for resource in self._resources() for one in _children(resource, DC, name)]

    def _items(self, name: str) -> list[minidom.Element]:
        return [item for one in self._properties(name) for item in one.getElementsByTagNameNS(RDF, "li")]

    def _default_item(self) -> minidom.Element | None:
        defaults = (item for item in self._items("description") if item.getAttribute("xml:lang") in ("x-default", ""))
        return next(defaults, None)

    def _container(self, name: str, kind: str) -> minidom.Element:
        if not self._resources():
            self._root.appendChild(self._element("Description"))
        if not self._properties(name):
            (element := self._document.createElementNS(DC, f"dc:{name}")).setAttributeNS(XMLNS, "xmlns:dc", DC)
            self._resources()[0].appendChild(element)
        holder = self._properties(name)[0]
        if containers := [one for form in ("Alt", "Bag", "Seq") for one in _children(holder, RDF, form)]:
            return containers[0]
        container = self._element(kind)
        if kind == "Bag" and _text(holder):  # one tag, as plain text
            container.appendChild(self._item(_text(holder)))
        holder.childNodes.clear()
        return holder.appendChild(container)

    def _item(self, text: str) -> minidom.Element:
        item = self._element("li")
        item.appendChild(self._document.createTextNode("\n".join(map(printable, text.splitlines()))))
        return item

    def _element(self, name: str) -> minidom.Element:
        return self._document.createElementNS(RDF, f"{self._root.prefix}:{name}" if self._root.prefix else name)


def _children(parent: minidom.Element, namespace: str, name: str) -> list[minidom.Element]:
    elements = (node for node in parent.childNodes if isinstance(node, minidom.Element))
    return [one for one in elements if (one.namespaceURI, one.localName) == (namespace, name)]


def _remove(element: minidom.Element) -> None:
    if element.parentNode:
        element.parentNode.removeChild(element)


def _text(element: minidom.Element) -> str:
    return "".join(node.data for node in element.childNodes if isinstance(node, minidom.Text)).strip()
