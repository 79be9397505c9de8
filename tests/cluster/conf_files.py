"""The test cluster's slurm.conf, nodes.conf and gres.conf, and changes to them."""

import re


class ConfFiles:
    def __init__(self, folder):
        self._files = [folder / f"{name}.conf" for name in ("slurm", "nodes", "gres")]

    def read(self):
        return [file.read_text() for file in self._files]

    def write(self, texts):
        for file, text in zip(self._files, texts, strict=True):
            file.write_text(text)

    def changed(self, settings, gres):
        """The texts with other settings, and for some nodes another Gres= and gres.conf."""
        slurm, nodes, gres_conf = self.read()
        for setting in settings:
            slurm = re.sub(rf"(?m)^{setting.partition('=')[0]}=.*\n", "", slurm)
        for node, (count, lines) in gres.items():
            name = re.escape(node)
            nodes = re.sub(rf"(?m)^(NodeName={name} .*)Gres=\S+", rf"\1Gres={count}", nodes)
            gres_conf = re.sub(rf"(?m)^NodeName={name} .*\n", "", gres_conf)
            gres_conf += "".join(f"NodeName={node} {line}\n" for line in lines)
        slurm += "".join(f"{setting}\n" for setting in settings)
        return slurm, nodes, gres_conf
