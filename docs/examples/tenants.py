"""Serve it with `uvicorn tenants:app`, beside a folder `tenant/` of Terraform code."""

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from shadowplan import AsyncClient

client = AsyncClient()


async def provision(request):
    stack, size = f"tenant-{request.path_params['name']}", (await request.json())["size"]
    run = await client.apply("tenant/", stack=stack, variables={"size": size})

    async def progress():
        async for event in run.events():
            yield f"{event.address} {event.status}\n"
        yield f"{run.status}\n"

    return StreamingResponse(progress(), media_type="text/plain")


async def drifted(request):
    return JSONResponse({one.name: one.drifted for one in await client.stacks("tenant-*")})


app = Starlette(
    routes=[Route("/tenants/{name}", provision, methods=["PUT"]), Route("/tenants", drifted)]
)
