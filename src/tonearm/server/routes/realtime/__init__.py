"""OpenAI's Realtime API: speech alone, transcription, and conversation."""

from fastapi import APIRouter, WebSocket

from tonearm.server.routes.realtime.session import Session

router = APIRouter()


@router.websocket("/v1/realtime")
async def realtime(websocket: WebSocket) -> None:
    session = Session(websocket)
    await websocket.accept("realtime" if "realtime" in websocket.scope["subprotocols"] else None)
    await session.run()
