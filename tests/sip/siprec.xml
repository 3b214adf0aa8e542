<?xml version="1.0" encoding="UTF-8"?>
<!-- A SIPREC client. The sender of its audio says when to hang up (INFO) or vanish (MESSAGE). -->
<scenario name="siprec">
  <send retrans="500"><![CDATA[
    INVITE sip:recorder@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[call_number]
    To: <sip:recorder@[remote_ip]>
    Call-ID: [call_id]
    CSeq: 1 INVITE
    Max-Forwards: 70
    Contact: <sip:sbc@[local_ip]:[local_port]>;+sip.src
    Require: siprec
    Content-Type: multipart/mixed;boundary=part
    Content-Length: [len]

    --part
    Content-Type: application/sdp

    v=0
    o=- 1 1 IN IP4 [local_ip]
    s=-
    c=IN IP4 [local_ip]
    t=0 0
    m=audio 4000 RTP/AVP 0
    a=sendonly
    a=label:1
    m=audio 4002 RTP/AVP 0
    a=sendonly
    a=label:2

    --part
    Content-Type: application/rs-metadata+xml
    Content-Disposition: recording-session

    <?xml version="1.0" encoding="UTF-8"?>
    <recording xmlns="urn:ietf:params:xml:ns:recording:1">
      <datamode>complete</datamode>
      <session session_id="c"><sipSessionID>call-[call_id]</sipSessionID></session>
      <participant participant_id="a"><nameID aor="sip:caller@example.com"/></participant>
      <participant participant_id="b"><nameID aor="sip:agent@example.com"/></participant>
      <stream stream_id="s" session_id="c"><label>1</label></stream>
      <stream stream_id="t" session_id="c"><label>2</label></stream>
      <participantstreamassoc participant_id="a"><send>s</send><recv>t</recv></participantstreamassoc>
      <participantstreamassoc participant_id="b"><send>t</send><recv>s</recv></participantstreamassoc>
    </recording>
    --part--
  ]]></send>
  <recv response="100" optional="true"/>
  <recv response="200" rrs="true"/>
  <send><![CDATA[
    ACK [next_url] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[call_number]
    To: <sip:recorder@[remote_ip]>[peer_tag_param]
    Call-ID: [call_id]
    CSeq: 1 ACK
    Max-Forwards: 70
    Content-Length: 0
  ]]></send>
  <recv request="MESSAGE" optional="true" next="gone"/>
  <recv request="INFO"/>
  <send retrans="500"><![CDATA[
    BYE [next_url] SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:sbc@[local_ip]>;tag=[call_number]
    To: <sip:recorder@[remote_ip]>[peer_tag_param]
    Call-ID: [call_id]
    CSeq: 2 BYE
    Max-Forwards: 70
    Content-Length: 0
  ]]></send>
  <recv response="200"/>
  <label id="gone"/>
  <nop/>
</scenario>
