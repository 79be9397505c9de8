"""Reads the list of jobs from its HTML."""

import html
import re
from urllib.parse import unquote


def titles(response):
    return re.findall(r'class="job"><a href="[^"]*"><b>(.*?)</b>', response.text)


def words(markup):
    markup = re.sub(r"(?s)<(style|script)>.*?</\1>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def row(response, title):
    (found,) = (each for each in response.text.split("<tr>") if f"<b>{title}</b> <bdi>" in each)
    return found.partition("</tr>")[0]


def links(markup):
    return [html.unescape(each) for each in re.findall(r'<a [^>]*?href="([^"#][^"]*)"', markup)]


def tickable(response):
    return list(map(unquote, re.findall(r'"checkbox" name="run" value="([^"]*)"', response.text)))
