"""Write every dashboard's JSON into grafana/dashboards."""

from grafana.generate import FOLDER, files

for name, text in files().items():
    (FOLDER / name).write_text(text, encoding="utf-8")
    print(FOLDER / name)
