"""Loads the web application, asks it for each path, and prints the times and the pages as JSON."""

import importlib
import json
import sys
import time

began_s = time.perf_counter()
client = importlib.import_module("gpu_metrics.web.app").create_app().test_client()
told = {"load_s": time.perf_counter() - began_s, "request_s": [], "pages": []}
for path in sys.argv[1:]:
    began_s = time.perf_counter()
    response = client.get(path)
    told["request_s"].append(time.perf_counter() - began_s)
    told["pages"].append(response.text)
    assert response.status_code == 200, response.text[-2000:]
print(json.dumps(told))
