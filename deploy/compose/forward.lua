-- Pass photographs on to rop-worker, except those that it has sent.
function OnStoredInstance(instanceId, tags, metadata, origin)
  local modality = tags["Modality"]
  if (modality == "OP" or modality == "XC" or modality == "OT") and origin["RemoteAet"] ~= "ROP" then
    SendToModality(instanceId, "rop")
  end
end
