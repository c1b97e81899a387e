<?xml version="1.0" encoding="UTF-8"?>
<!-- A made-up return of a payment that pain002.xml had accepted. -->
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:pacs.004.001.09">
  <PmtRtr>
    <GrpHdr>
      <MsgId>RETURN-1</MsgId>
      <CreDtTm>2027-01-05T08:00:00Z</CreDtTm>
      <NbOfTxs>1</NbOfTxs>
      <SttlmInf><SttlmMtd>CLRG</SttlmMtd></SttlmInf>
    </GrpHdr>
    <TxInf>
      <OrgnlGrpInf>
        <OrgnlMsgId>JAN</OrgnlMsgId>
        <OrgnlMsgNmId>pain.001.001.09</OrgnlMsgNmId>
      </OrgnlGrpInf>
      <OrgnlEndToEndId>R-2</OrgnlEndToEndId>
      <RtrdIntrBkSttlmAmt Ccy="EUR">450.00</RtrdIntrBkSttlmAmt>
      <RtrRsnInf><Rsn><Cd>AC06</Cd></Rsn></RtrRsnInf>
    </TxInf>
  </PmtRtr>
</Document>
