"""The shop's tools. This file is copied beside its config."""

import asyncio


async def find_order(args, context):
    await asyncio.sleep(0.15)
    return {"order": args["order"], "item": "Espresso machine", "total": 249, "paid": True}


async def track_parcel(args, context):
    await asyncio.sleep(0.3)
    return {"status": "lost in transit", "last_seen": "Rotterdam hub"}


def done(args, context):
    return {"ok": True}
