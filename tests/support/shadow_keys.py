"""The shadow key that releases before format 3 derived from a main key."""

import base64
import hmac

_PREFIX = "spshadow1_"


def shadow_key_of(main_key):
    main = base64.urlsafe_b64decode(main_key.removeprefix("spmain1_"))[:32]
    material = _derive(main, "shadow key")
    return _PREFIX + base64.urlsafe_b64encode(material + _derive(material, _PREFIX)[:4]).decode()


def _derive(material, purpose):
    return hmac.digest(material, f"shadowplan 1 {purpose}".encode(), "sha256")
