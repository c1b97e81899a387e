<?xml version="1.0" encoding="UTF-8"?>
<!-- Made up, and cut down: a real file also names the parties and their accounts. -->
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:pain.001.001.09">
  <CstmrCdtTrfInitn>
    <GrpHdr>
      <MsgId>JAN</MsgId>
      <CreDtTm>2027-01-02T09:00:00Z</CreDtTm>
      <NbOfTxs>6</NbOfTxs>
    </GrpHdr>
    <PmtInf>
      <PmtInfId>wages</PmtInfId>
      <PmtMtd>TRF</PmtMtd>
      <NbOfTxs>4</NbOfTxs>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>W-1</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">2100.00</InstdAmt></Amt>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>W-2</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">1950.00</InstdAmt></Amt>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>W-3</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">2300.00</InstdAmt></Amt>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>W-4</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">1800.00</InstdAmt></Amt>
      </CdtTrfTxInf>
    </PmtInf>
    <PmtInf>
      <PmtInfId>rent</PmtInfId>
      <PmtMtd>TRF</PmtMtd>
      <NbOfTxs>2</NbOfTxs>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>R-1</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">900.00</InstdAmt></Amt>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>R-2</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">450.00</InstdAmt></Amt>
      </CdtTrfTxInf>
    </PmtInf>
  </CstmrCdtTrfInitn>
</Document>
