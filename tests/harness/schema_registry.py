"""A double of Confluent's schema registry. It does not check compatibility, and returns schemas unchanged."""

import json
import threading
from collections import defaultdict
from urllib.parse import unquote, urlsplit

from harness import Json
from harness.json_server import JsonRequest, JsonServer


class SchemaRegistry(JsonServer):
    PASSWORD = "p@ss/word"

    def __init__(self) -> None:
        super().__init__(self.respond)
        self.lock = threading.Lock()
        # The id of a schema is its index plus 1.
        self.schemas: list[Json] = []
        self.subjects: defaultdict[str, list[int]] = defaultdict(list)
        # While it is set, this is the status of each response.
        self.outage_status: int | None = None
        self.client_settings = {"url": self.url, "basic.auth.user.info": f"gale:{self.PASSWORD}"}
        # The setting for Gale, which needs the password in this environment variable.
        self.setting = self.url.replace("://", "://gale:$(REGISTRY_PASSWORD)@")

    def respond(self, request: JsonRequest) -> tuple[int, Json]:
        if self.outage_status:
            return self.outage_status, {"message": "out of service"}
        if request.credentials != f"gale:{self.PASSWORD}":
            return 401, {"error_code": 401, "message": "Unauthorized"}
        body = json.loads(request.body or "{}")
        schema = {key: body[key] for key in ("schema", "schemaType", "references") if body.get(key)}
        with self.lock:
            return self.route_request(
                [unquote(part) for part in urlsplit(request.path).path.split("/")[1:]], schema
            )

    def route_request(self, path: list[str], schema: Json) -> tuple[int, Json]:
        match path:
            case ["schemas", "ids", schema_id] if 0 < int(schema_id) <= len(self.schemas):
                return 200, self.schemas[int(schema_id) - 1]
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case ["subjects", subject, "versions"]:
                return 200, {"id": self.register_schema(subject, schema)}
            case ["subjects", subject, "versions", version] if self.subjects[subject]:
                number = len(self.subjects[subject]) if version == "latest" else int(version)
                return 200, self.describe_version(subject, number)
            case ["subjects", subject] if self.subjects[subject]:
                for number, registered_id in enumerate(self.subjects[subject], 1):
                    if self.schemas[registered_id - 1] == schema:
                        return 200, self.describe_version(subject, number)
                return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 40401, "message": "Subject not found."}

    def register_schema(self, subject: str, schema: Json) -> int:
        if schema not in self.schemas:
            self.schemas.append(schema)
        schema_id = self.schemas.index(schema) + 1
        if schema_id not in self.subjects[subject]:
            self.subjects[subject].append(schema_id)
        return schema_id

    def describe_version(self, subject: str, version: int) -> Json:
        schema_id = self.subjects[subject][version - 1]
        return self.schemas[schema_id - 1] | {"subject": subject, "version": version, "id": schema_id}
