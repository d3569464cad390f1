"""Pictures that aren't photos of a scene: what is said of each kind, and the texts that find it.

What ends in a full stop is the whole caption. The decoder goes on from the rest.
"""

KINDS = {
    "a map.": ["a map", "a map of a region with place names", "a locator map"],
    "a satellite image.": ["a satellite image", "a satellite view of the earth's surface"],
    "a diagram.": ["a diagram", "a labelled schematic diagram", "a technical illustration"],
    "a chart.": ["a chart", "a graph with axes", "a bar chart", "a line plot of data"],
    "a pie chart.": ["a pie chart"],
    "a flowchart.": ["a flowchart", "boxes with text joined by arrows"],
    "a floor plan.": ["a floor plan", "an architectural plan"],
    "a chemical structure.": ["a chemical structure", "a structural formula of a molecule"],
    "a formula.": ["a mathematical equation", "a formula"],
    "a table of data.": ["a table with rows and columns of data", "a spreadsheet"],
    "a logo.": ["a logo", "a company logo", "a wordmark"],
    "an icon.": ["an icon", "a simple symbol", "a pictogram"],
    "an emblem.": ["a coat of arms", "an official seal or emblem", "a badge or insignia"],
    "a flag.": ["a national flag", "a flat flag design"],
    "a screenshot.": ["a screenshot", "a screenshot of a website", "a screenshot of a computer program"],
    "a screenshot of code.": ["source code", "a terminal window with commands"],
    "a scene from a video game.": ["a screenshot of a video game", "video game graphics"],
    "a page of text.": ["a page of text", "a scanned document", "a printed page of a book"],
    "some text.": ["text", "a line of text on a plain background", "some words"],
    "handwriting.": ["handwriting", "a handwritten letter", "a manuscript"],
    "a signature.": ["a signature"],
    "a receipt.": ["a receipt", "an invoice"],
    "a form.": ["a paper form", "a certificate"],
    "sheet music.": ["sheet music", "musical notation"],
    "a QR code.": ["a qr code"],
    "a barcode.": ["a barcode"],
    "a poster.": ["a poster", "a movie poster", "a printed advertisement"],
    "a cover.": ["a book cover", "an album cover", "a magazine cover"],
    "a postage stamp.": ["a postage stamp"],
    "a comic.": ["a comic strip", "a page of a comic book"],
    "a medical scan.": ["an x-ray", "an mri scan", "an ultrasound scan"],
    "a microscope image.": ["a micrograph", "cells under a microscope"],
    "an abstract pattern.": ["an abstract pattern", "a colour gradient", "geometric shapes"],
    "visual noise.": ["random noise", "television static"],
}

# Where a picture's subject outweighs its kind, the kind still shows in how these differ from a photo of the subject.
STYLES = {
    "a painting of": "a painting of {}",
    "a drawing of": "a drawing of {}",
    "a cartoon of": "a cartoon of {}",
    "a logo.": "a logo with {}",
    "a diagram.": "a diagram of {}",
    "a screenshot.": "a screenshot of a page about {}",
    "printed text.": "printed text about {}",
}
SUBJECTS = ("man", "woman", "dog", "bird", "house", "car", "boat", "tree", "apple", "chair")
