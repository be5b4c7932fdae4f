"""OpenAI's Batch API on loopback, which shuffles results, and expires or fails some lines."""

import email
import json
import random
import threading
from collections import Counter
from urllib.parse import urlsplit

from tests.support.openai_server import OpenAIServer, Response, _Handler, error


class BatchServer(OpenAIServer):
    """A batch is answered when it is created, and shows that from its second poll on.

    - `expire`, `fail`: the shares of lines, seeded, that expire or get a 500.
    - `on(event, batch)`: called at "create" and at each "poll". It may block, change the batch,
      or return the Response to send.

    It records `batches`, how often each line was `paid`, and the `direct` requests' bodies.
    """

    def __init__(self, reply="Answer: 4", *, expire=0.0, fail=0.0, on=None, **options):
        super().__init__(reply, **options)
        self.expire, self.fail, self.on = expire, fail, on or (lambda event, batch: None)
        self.batches, self.direct, self.paid = [], [], Counter()
        self._files, self._random, self._storing = {}, random.Random(0), threading.Lock()

    def __enter__(self):
        super().__enter__()
        self._http.RequestHandlerClass = _BatchHandler
        return self

    def respond(self, path, headers, body):
        self.direct.append(body)
        return super().respond(path, headers, body)

    def route(self, method, path, headers, data):
        match method, urlsplit(path).path.split("/")[2:]:
            case "POST", ["files"]:
                head = f"Content-Type: {headers['content-type']}\r\n\r\n".encode()
                parts = email.message_from_bytes(head + data).get_payload()
                (content,) = (p.get_payload(decode=True) for p in parts if p.get_filename())
                return Response(200, {"id": self._store(content.decode()), "created_at": 1})
            case "GET", ["files", id, "content"]:
                return Response(200, self._files[id])
            case "POST", ["batches"]:
                batch = self._create(json.loads(data), headers)
                return self.on("create", batch) or Response(200, self._running(batch))
            case "GET", ["batches"]:
                return Response(200, {"data": self.batches[::-1], "has_more": False})
            case "GET", ["batches", id]:
                batch = self.batches[int(id.removeprefix("batch_"))]
                batch["polls"] += 1
                shown = batch if batch["polls"] > 1 else self._running(batch)
                return self.on("poll", batch) or Response(200, shown)
        return self.respond(path, headers, json.loads(data))

    def _running(self, batch):
        counts = batch["request_counts"] | {"completed": 0, "failed": 0}
        files = {"output_file_id": None, "error_file_id": None}
        return batch | files | {"status": "in_progress", "request_counts": counts}

    def _store(self, text):
        with self._storing:
            self._files[id := f"file-{len(self._files)}"] = text
        return id

    def _create(self, given, headers):
        lines = list(map(json.loads, self._files[given["input_file_id"]].splitlines()))
        assert len({line["custom_id"] for line in lines}) == len(lines)
        assert {(line["url"], line["body"]["model"]) for line in lines} == {
            (given["endpoint"], lines[0]["body"]["model"])
        }
        self._random.shuffle(lines)
        good, bad, status = [], [], "completed"
        for line in lines:
            result, luck = {"custom_id": line["custom_id"]}, self._random.random()
            if luck < self.expire:
                bad.append(result | {"response": None, "error": {"code": "batch_expired"}})
                status = "expired"
                continue
            if luck < self.expire + self.fail:
                response = error(500, "The server had an error.")
            else:
                response = super().respond(line["url"], headers, line["body"])
            result["response"] = {"status_code": response.status, "body": response.body}
            (good if response.status == 200 else bad).append(result)
            self.paid[line["custom_id"].partition("-")[0]] += response.status == 200
        output, errors = (
            self._store("".join(f"{json.dumps(each)}\n" for each in some)) if some else None
            for some in (good, bad)
        )
        batch = given | {"id": f"batch_{len(self.batches)}", "status": status, "created_at": 1}
        batch["request_counts"] = {"total": len(lines), "completed": len(good), "failed": len(bad)}
        self.batches.append(batch | {"output_file_id": output, "error_file_id": errors, "polls": 0})
        return self.batches[-1]


class _BatchHandler(_Handler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self._send(self.server.owner.route(self.command, self.path, headers, data))

    def do_GET(self):
        self.do_POST()
