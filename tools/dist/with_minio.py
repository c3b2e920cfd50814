"""usage: with_minio.py COMMAND...

Runs it while s3://bucket is an empty bucket of a MinIO on loopback, which speaks TLS.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests" / "python"))
import servers

servers.keep_aws_on_loopback()
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    os.environ["AWS_CA_BUNDLE"] = str(servers.make_certificate(folder / "certs"))
    with servers.minio(folder) as os.environ["AWS_ENDPOINT_URL"]:
        (folder / "data" / "bucket").mkdir()
        sys.exit(subprocess.call(sys.argv[1:]))
